/* tensoryard-probe: loads one plugin and lists its devices for the library. See loader/probe.h. */
#include "loader/probe.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static ty_status try_plugin(ty_module *module, char **settings) {
    ty_error error;
    for (; *settings != NULL; settings += TY_PROBE_SETTING_ARGUMENTS) {
        ty_setting setting = {.section = settings[0],
                              .key = settings[1],
                              .text = settings[2],
                              .file = settings[3][0] == '\0' ? NULL : settings[3]};
        TY_TRY(ty_config_add(&module->context->config, &setting, &error));
    }
    TY_TRY(ty_module_load(module, false, &error));
    TY_TRY(ty_devices_list(module->context, &error));
    ty_module_unload(module);
    return TY_OK;
}

int main(int argc, char **argv) {
    if (argc < TY_PROBE_FIRST_SETTING ||
        (argc - TY_PROBE_FIRST_SETTING) % TY_PROBE_SETTING_ARGUMENTS != 0 ||
        fcntl(TY_PROBE_DESCRIPTOR, F_SETFD, FD_CLOEXEC) != 0) {
        (void)fputs("This program is run by libtensoryard. Try `tensoryard doctor`.\n", stderr);
        return 2;
    }
    /* A hung driver must not outlive the host, and a crash is an answer that needs no core file. */
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    ty_module module = {.name = argv[1], .library = argv[2]};
    ty_context context = {.thread_count = (uint32_t)strtoul(argv[3], NULL, 10),
                          .modules = &module,
                          .module_count = 1};
    module.context = &context;
    ty_probe_answer answer = {0};
    if (try_plugin(&module, argv + TY_PROBE_FIRST_SETTING) == TY_OK) {
        answer.state = module.state;
        (void)snprintf(answer.reason, sizeof answer.reason, "%s",
                       module.reason == NULL ? "" : module.reason);
    }
    /* A driver's exit handlers could hang too, so they are skipped. */
    _exit(write(TY_PROBE_DESCRIPTOR, &answer, sizeof answer) == (ssize_t)sizeof answer ? 0 : 1);
}
