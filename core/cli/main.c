/* The tensoryard command: choosing a command, printing its answer, and the exit status. */
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/files.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_FAILED = 1, EXIT_BAD_INPUT = 2, EXIT_UNSUPPORTED = 3, EXIT_SIGNAL_BASE = 128 };

typedef struct command {
    const char *name;
    command_kind kind;
    ty_status (*perform)(const command_line *line, answer *out, ty_error *error);
    const char *help;
} command;

static const command commands[] = {
    {"devices", COMMAND_DEVICES, command_devices, "List the devices and their limits"},
    {"doctor", COMMAND_DOCTOR, command_doctor, "Show every plugin: loaded or not, and why"},
    {"config", COMMAND_CONFIG, command_config, "Show the settings in force, with file and line"},
    {"plan", COMMAND_PLAN, command_plan, "Show where each node would run, and why"},
    {"run", COMMAND_RUN, command_run, "Run an ONNX model once"},
    {"bench", COMMAND_BENCH, command_bench, "Time an ONNX model, making up missing inputs"},
    {"serve", COMMAND_SERVE, command_serve, "Under mpirun, offer this rank's devices to rank 0"},
};

static const char *operand_of(const command *chosen) {
    return (chosen->kind & MODEL_COMMANDS) != 0 ? " MODEL" : "";
}

static void write_help(const command *chosen, ty_writer *text) {
    if (chosen != NULL) {
        ty_writer_printf(text, "Usage: tensoryard %s%s [OPTION]...\n%s.\n", chosen->name,
                         operand_of(chosen), chosen->help);
    } else {
        ty_writer_printf(text, "Usage: tensoryard COMMAND [OPTION]...\n\nCommands:\n");
        for (size_t i = 0; i < TY_COUNT(commands); i++) {
            ty_writer_printf(text, "  %s%-*s %s\n", commands[i].name,
                             24 - (int)strlen(commands[i].name), operand_of(&commands[i]),
                             commands[i].help);
        }
    }
    ty_writer_printf(text, "\nOptions:\n");
    options_describe(chosen == NULL ? 0 : chosen->kind, text);
    ty_writer_printf(text, "\nExit status: 0 done; 1 no plan fits, the run failed, or results "
                           "differ;\n2 bad usage, setting or file; 3 not implemented; 130 "
                           "interrupted.\n");
}

static ty_status dispatch(int count, char **arguments, command_line *line, answer *out,
                          ty_error *error) {
    const command *chosen = NULL;
    bool named = count > 0 && arguments[0][0] != '-';
    for (size_t i = 0; named && i < TY_COUNT(commands); i++) {
        chosen = strcmp(arguments[0], commands[i].name) == 0 ? &commands[i] : chosen;
    }
    ty_status status = options_parse(chosen == NULL ? 0 : chosen->kind, count - named,
                                     arguments + named, line, error);
    out->json = options_value(line, FLAG_JSON) != NULL;
    if (options_value(line, FLAG_HELP) != NULL || (named && strcmp(arguments[0], "help") == 0)) {
        write_help(chosen, &out->text);
        return TY_OK;
    }
    if (options_value(line, FLAG_VERSION) != NULL) {
        ty_writer_printf(&out->text, out->json ? "{\"version\": \"%s\"}\n" : "tensoryard %s\n",
                         ty_version());
        return TY_OK;
    }
    if (chosen == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "%s%s; the first argument is devices, doctor, config, plan, run, bench or "
                       "serve. See --help",
                       named ? "unknown command " : "no command", named ? arguments[0] : "");
    }
    TY_TRY(status);
    if (options_value(line, FLAG_VERBOSE) != NULL) {
        (void)console_set_level(TY_LOG_DEBUG);
    }
    return chosen->perform(line, out, error);
}

static int exit_status(ty_status status) {
    switch (status) {
    case TY_OK:
        return EXIT_SUCCESS;
    case TY_INVALID_ARGUMENT:
    case TY_INVALID_FILE:
    case TY_NOT_FOUND:
    case TY_IO_ERROR:
        return EXIT_BAD_INPUT;
    case TY_UNSUPPORTED:
        return EXIT_UNSUPPORTED;
    default:
        return EXIT_FAILED;
    }
}

/* Half an answer is dropped. In JSON the error takes its place. */
static void replace_answer(answer *out, ty_status status, const ty_error *error) {
    free(out->text.text);
    out->text = (ty_writer){0};
    if (out->json) {
        ty_writer_printf(&out->text, "{");
        ty_writer_text_member(&out->text, "error", error->message);
        ty_writer_count_member(&out->text, "exit_status", (uint64_t)exit_status(status));
        ty_writer_printf(&out->text, "}\n");
    }
}

static ty_status print(answer *out, ty_error *error) {
    char *text = NULL;
    TY_TRY(ty_writer_finish(&out->text, &text, error));
    ty_status status = TY_OK;
    if (fputs(text, stdout) == EOF || fflush(stdout) == EOF) {
        status = file_failure("standard output", errno, error);
    }
    free(text);
    return status;
}

static void stop(int signal_number) {
    file_abandon();
    _exit(EXIT_SIGNAL_BASE + signal_number);
}

static void handle_signals(void) {
    static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < TY_COUNT(stopping); i++) {
        struct sigaction action;
        (void)sigaction(stopping[i], NULL, &action);
        /* Under nohup a hang-up stays ignored. */
        if (stopping[i] != SIGHUP || action.sa_handler != SIG_IGN) {
            action.sa_handler = stop;
            (void)sigaction(stopping[i], &action, NULL);
        }
    }
    /* A limit on file size is then a failed write like any other. */
    (void)signal(SIGXFSZ, SIG_IGN);
}

int main(int argc, char **argv) {
    handle_signals();
    command_line line = {0};
    answer out = {0};
    ty_error error = {0};
    ty_status status = dispatch(argc > 0 ? argc - 1 : 0, argv + 1, &line, &out, &error);
    if (status != TY_OK && !out.stands) {
        replace_answer(&out, status, &error);
    }
    ty_status printed = print(&out, status == TY_OK ? &error : NULL);
    status = status == TY_OK ? printed : status;
    if (status != TY_OK) {
        console_log(NULL, TY_LOG_ERROR, error.message);
    }
    free(line.flags);
    return exit_status(status);
}
