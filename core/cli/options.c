#include "cli/options.h"

#include "cli/console.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EVERY_COMMAND = 0, RUNNING = COMMAND_RUN | COMMAND_BENCH, LARGEST_COUNT = 100000000 };

static const struct flag {
    const char *name;
    const char *value_name; /* NULL if it takes no value */
    unsigned commands;
    const char *help;
    const char *setting; /* the key that it is short for */
} flags[FLAG_COUNT] = {
    [FLAG_SAVE] = {"--save", "FILE", COMMAND_DEVICES, .help = "write them as simulated devices"},
    [FLAG_INPUT] = {"--input", "NAME=FILE", MODEL_COMMANDS,
                    .help = "an input, as .npy or ONNX .pb; may be repeated"},
    [FLAG_DIM] = {"--dim", "NAME=N", MODEL_COMMANDS,
                  .help = "bind a symbolic dimension that no input file settles"},
    [FLAG_DOT] = {"--dot", "FILE", COMMAND_PLAN, .help = "write the graph, coloured by device"},
    [FLAG_OUTPUT_DIR] = {"--output-dir", "DIR", RUNNING,
                         .help = "write output_0.npy, output_1.npy, ..."},
    [FLAG_EXPECT] = {"--expect", "DIR", RUNNING,
                     .help = "read input_N.pb, and compare with output_N.pb"},
    [FLAG_RTOL] = {"--rtol", "X", RUNNING, .help = "relative tolerance of --expect (0.001)"},
    [FLAG_ATOL] = {"--atol", "X", RUNNING, .help = "absolute tolerance of --expect (0.00001)"},
    [FLAG_TRACE] = {"--trace", "FILE", RUNNING, .help = "write one run as Chrome trace JSON"},
    [FLAG_RUNS] = {"--runs", "N", COMMAND_BENCH, .help = "timed runs (20)"},
    [FLAG_WARMUP] = {"--warmup", "N", COMMAND_BENCH, .help = "untimed runs before those (3)"},
    [FLAG_HOST_TENSORS] = {"--host-tensors", NULL, COMMAND_BENCH,
                           .help = "keep inputs and outputs on the host, and time the copies"},
    [FLAG_DEVICES] = {"--devices", "LIST", EVERY_COMMAND,
                      "auto, or devices in order of preference: cuda:0,cpu:0", "core.devices"},
    [FLAG_THREADS] = {"--threads", "N", EVERY_COMMAND, "CPU threads", "core.threads"},
    [FLAG_PRECISION] = {"--precision", "TYPE", EVERY_COMMAND,
                        "compute f32 tensors in f32, f16 or bf16", "plan.precision"},
    [FLAG_SET] = {"--set", "SECTION.KEY=VALUE", .help = "any setting; may be repeated"},
    [FLAG_CONFIG] = {"--config", "FILE", .help = "an INI file, read after the machine's"},
    [FLAG_JSON] = {"--json", .help = "print one JSON document"},
    [FLAG_VERBOSE] = {"--verbose", .help = "also print what the library and the plugins log"},
    [FLAG_HELP] = {"--help", .help = "print this text"},
    [FLAG_VERSION] = {"--version", .help = "print the version"},
};

static bool is_taken(const struct flag *flag, unsigned command) {
    return flag->commands == EVERY_COMMAND || (flag->commands & command) != 0;
}

/* Takes the flag at `*position`, with its value after "=" or in the next argument. */
static ty_status take_flag(unsigned command, int count, char **arguments, int *position,
                           command_line *line, ty_error *error) {
    const char *argument =
        strcmp(arguments[*position], "-h") == 0 ? "--help" : arguments[*position];
    size_t length = strcspn(argument, "=");
    size_t kind = 0;
    while (kind < FLAG_COUNT && (strlen(flags[kind].name) != length ||
                                 strncmp(flags[kind].name, argument, length) != 0)) {
        kind++;
    }
    if (kind == FLAG_COUNT || !is_taken(&flags[kind], command)) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%s %.*s; see --help",
                       kind == FLAG_COUNT ? "unknown option" : "this command does not take",
                       (int)length, argument);
    }
    const struct flag *flag = &flags[kind];
    const char *value = argument[length] == '=' ? argument + length + 1 : NULL;
    if (flag->value_name == NULL && value != NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%s takes no value", flag->name);
    }
    if (flag->value_name != NULL && value == NULL && *position + 1 < count &&
        strncmp(arguments[*position + 1], "--", 2) != 0) {
        value = arguments[++*position];
    }
    if (flag->value_name != NULL && (value == NULL || value[0] == '\0')) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%s needs a value: %s %s", flag->name,
                       flag->name, flag->value_name);
    }
    line->flags[line->flag_count++] = (given_flag){(flag_kind)kind, value == NULL ? "" : value};
    return TY_OK;
}

ty_status options_parse(unsigned command, int count, char **arguments, command_line *out_line,
                        ty_error *error) {
    *out_line = (command_line){.flags = calloc((size_t)count + 1, sizeof(given_flag))};
    if (out_line->flags == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory");
    }
    ty_status first_failure = TY_OK;
    bool flags_ended = false;
    for (int i = 0; i < count; i++) {
        ty_error *report = first_failure == TY_OK ? error : NULL;
        ty_status status = TY_OK;
        if (!flags_ended && strcmp(arguments[i], "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && arguments[i][0] == '-') {
            status = take_flag(command, count, arguments, &i, out_line, report);
        } else if ((command & MODEL_COMMANDS) != 0 && out_line->model == NULL) {
            out_line->model = arguments[i];
        } else {
            status = ty_fail(report, TY_INVALID_ARGUMENT, "unexpected argument \"%s\"; see --help",
                             arguments[i]);
        }
        first_failure = first_failure == TY_OK ? status : first_failure;
    }
    return first_failure;
}

const char *options_value(const command_line *line, flag_kind kind) {
    for (size_t i = line->flag_count; i-- > 0;) {
        if (line->flags[i].kind == kind) {
            return line->flags[i].value;
        }
    }
    return NULL;
}

ty_status options_count(const command_line *line, flag_kind kind, uint32_t least, uint32_t *count,
                        ty_error *error) {
    const char *text = options_value(line, kind);
    if (text == NULL) {
        return TY_OK;
    }
    char *end = NULL;
    long long number = strtoll(text, &end, 10);
    if (*end != '\0' || number < least || number > LARGEST_COUNT) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%s: \"%s\" is not a whole number from %u to %d",
                       flags[kind].name, text, least, LARGEST_COUNT);
    }
    *count = (uint32_t)number;
    return TY_OK;
}

ty_status options_tolerance(const command_line *line, flag_kind kind, double *tolerance,
                            ty_error *error) {
    const char *text = options_value(line, kind);
    if (text == NULL) {
        return TY_OK;
    }
    char *end = NULL;
    *tolerance = strtod(text, &end);
    if (*end != '\0' || !isfinite(*tolerance) || *tolerance < 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%s: \"%s\" is not a number of at least 0",
                       flags[kind].name, text);
    }
    return TY_OK;
}

static ty_status apply_assignment(ty_config *config, const char *assignment, ty_error *error) {
    const char *equals = strchr(assignment, '=');
    if (equals == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "\"%s\" is not SECTION.KEY=VALUE", assignment);
    }
    char *key = strndup(assignment, (size_t)(equals - assignment));
    if (key == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory");
    }
    ty_status status = ty_config_set(config, key, equals + 1, error);
    free(key);
    return status;
}

ty_status options_configure(const command_line *line, ty_config *config, ty_error *error) {
    ty_config_set_log(config, console_log, NULL);
    TY_TRY(ty_config_load_machine(config, error));
    for (size_t i = 0; i < line->flag_count; i++) {
        if (line->flags[i].kind == FLAG_CONFIG) {
            TY_TRY(ty_config_load_file(config, line->flags[i].value, error));
        }
    }
    for (size_t i = 0; i < line->flag_count; i++) {
        const given_flag *given = &line->flags[i];
        ty_status status = TY_OK;
        if (given->kind == FLAG_SET) {
            status = apply_assignment(config, given->value, error);
        } else if (flags[given->kind].setting != NULL) {
            status = ty_config_set(config, flags[given->kind].setting, given->value, error);
        }
        if (status != TY_OK) {
            ty_error_prefix(error, "%s", flags[given->kind].name);
            return status;
        }
    }
    return TY_OK;
}

ty_status options_context(const command_line *line, bool survey, ty_context **out_context,
                          ty_error *error) {
    ty_config *config = NULL;
    TY_TRY(ty_config_create(&config, error));
    ty_status status = options_configure(line, config, error);
    if (status == TY_OK) {
        status = (survey ? ty_context_survey : ty_context_create)(config, out_context, error);
    }
    ty_config_release(config);
    return status;
}

void options_describe(unsigned command, ty_writer *writer) {
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        if (is_taken(&flags[i], command)) {
            char form[64];
            (void)snprintf(form, sizeof form, "%s %s", flags[i].name,
                           flags[i].value_name == NULL ? "" : flags[i].value_name);
            ty_writer_printf(writer, "  %-24s %s\n", form, flags[i].help);
        }
    }
}
