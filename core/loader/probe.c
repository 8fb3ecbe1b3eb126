#include "loader/probe.h"

#include "loader/install.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <tensoryard/system.h>
#include <unistd.h>

/* A process stuck inside a kernel driver cannot be killed, so the wait for its end is bounded. */
#define REAP_SECONDS 1.0

typedef struct probe {
    ty_module *module;
    pid_t process;
    bool ended; /* it has answered, or closed its pipe */
    bool answered;
    ty_probe_answer answer;
} probe;

static double now(void) {
    return (double)ty_now() * 1e-9;
}

static const char **make_arguments(const ty_module *module, const char *program, ty_arena *arena) {
    const ty_config *config = &module->context->config;
    size_t capacity = TY_PROBE_FIRST_SETTING + TY_PROBE_SETTING_ARGUMENTS * config->count + 1;
    const char **arguments = ty_arena_allocate(arena, capacity, sizeof *arguments);
    const char *threads = ty_arena_printf(arena, "%u", module->context->thread_count);
    if (arguments == NULL || threads == NULL) {
        return NULL;
    }
    const char **next = arguments;
    *next++ = program;
    *next++ = module->name;
    *next++ = module->library;
    *next++ = threads;
    for (size_t i = 0; i < config->count; i++) {
        const ty_setting *setting = &config->settings[i];
        if (strncmp(setting->subject, module->name, strlen(module->name)) == 0) {
            *next++ = setting->section;
            *next++ = setting->key;
            *next++ = setting->text;
            *next++ = setting->file == NULL ? "" : setting->file;
        }
    }
    return arguments;
}

/* Returns an error number. What a driver prints in the probe is dropped. */
static int spawn(const char **arguments, int answer_pipe, pid_t *out_process) {
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure != 0) {
        return failure;
    }
    failure = posix_spawn_file_actions_adddup2(&actions, answer_pipe, TY_PROBE_DESCRIPTOR);
    for (int standard = 0; standard <= STDERR_FILENO && failure == 0; standard++) {
        failure = posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR, 0);
    }
    if (failure == 0) {
        failure = posix_spawn(out_process, arguments[0], &actions, NULL, (char *const *)arguments,
                              environ);
    }
    (void)posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static int start(probe *started, struct pollfd *waiter, const char *program, ty_arena *arena) {
    const char **arguments = make_arguments(started->module, program, arena);
    if (arguments == NULL) {
        return ENOMEM;
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return errno;
    }
    int failure = spawn(arguments, ends[1], &started->process);
    (void)close(ends[1]);
    if (failure != 0) {
        (void)close(ends[0]);
        return failure;
    }
    *waiter = (struct pollfd){.fd = ends[0], .events = POLLIN};
    return 0;
}

static void collect(probe *probes, struct pollfd *waiters, uint32_t count, double deadline) {
    uint32_t pending = count;
    while (pending > 0) {
        double left = deadline - now();
        int ready = poll(waiters, count, left <= 0 ? 0 : left > 1 ? 1000 : (int)(left * 1000) + 1);
        for (uint32_t i = 0; ready > 0 && i < count; i++) {
            if (waiters[i].revents != 0) {
                ssize_t bytes = read(waiters[i].fd, &probes[i].answer, sizeof probes[i].answer);
                probes[i].answered = bytes == (ssize_t)sizeof probes[i].answer;
                probes[i].ended = true;
                (void)close(waiters[i].fd);
                waiters[i].fd = -1;
                pending--;
            }
        }
        if (left <= 0) {
            break;
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        if (!probes[i].ended) {
            (void)kill(probes[i].process, SIGKILL);
            (void)close(waiters[i].fd);
        }
    }
}

/* The wait status, or 0 if the host program took it first. */
static int reap(pid_t process, double deadline) {
    int status = 0;
    while (waitpid(process, &status, WNOHANG) == 0 && now() < deadline) {
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    return status;
}

static ty_status judge(probe *finished, int wait_status, double timeout, ty_error *error) {
    ty_module *module = finished->module;
    ty_probe_answer *answer = &finished->answer;
    if (!finished->ended) {
        (void)snprintf(answer->reason, sizeof answer->reason,
                       "its driver timed out: no answer within %g s while listing devices. Check "
                       "the driver, or raise core.probe_timeout",
                       timeout);
    } else if (!finished->answered) {
        (void)snprintf(answer->reason, sizeof answer->reason,
                       "its driver crashed while listing devices (%s). Reinstall the driver, or "
                       "set plugin.%s.enabled = false",
                       WIFSIGNALED(wait_status) ? strsignal(WTERMSIG(wait_status))
                                                : "it ended the process",
                       module->name);
    } else if (answer->state == TY_PLUGIN_NO_DEVICE) {
        module->driverless = true;
    } else if (answer->state != TY_PLUGIN_BROKEN) {
        return TY_OK;
    }
    answer->reason[sizeof answer->reason - 1] = '\0';
    return ty_module_settle(module, module->driverless ? 0 : TY_PLUGIN_BROKEN, answer->reason,
                            error);
}

ty_status ty_modules_probe(ty_context *context, ty_error *error) {
    char program[PATH_MAX];
    if (ty_word_is(ty_word_of(ty_config_core(&context->config, "probe").text), "inline") ||
        !ty_install_probe_program(program)) {
        return TY_OK;
    }
    ty_arena arena = {0};
    probe *probes = ty_arena_allocate(&arena, context->module_count, sizeof *probes);
    struct pollfd *waiters = ty_arena_allocate(&arena, context->module_count, sizeof *waiters);
    ty_status status = probes == NULL || waiters == NULL ? ty_loader_out_of_memory(error) : TY_OK;
    uint32_t count = 0;
    for (uint32_t i = 0; i < context->module_count && status == TY_OK; i++) {
        ty_module *module = &context->modules[i];
        if (module->state != 0 || !module->isolated || module->driverless) {
            continue;
        }
        probes[count].module = module;
        int failure = start(&probes[count], &waiters[count], program, &arena);
        if (failure == 0) {
            count++;
        } else {
            ty_context_log(context, TY_LOG_INFO, "plugin %s is probed inline: cannot run %s: %s",
                           module->name, program, strerror(failure));
        }
    }
    double timeout = ty_config_core(&context->config, "probe_timeout").real;
    collect(probes, waiters, count, now() + timeout);
    double deadline = now() + REAP_SECONDS;
    for (uint32_t i = 0; i < count; i++) {
        int wait_status = reap(probes[i].process, deadline);
        if (status == TY_OK) {
            status = judge(&probes[i], wait_status, timeout, error);
        }
    }
    ty_arena_release(&arena);
    return status;
}
