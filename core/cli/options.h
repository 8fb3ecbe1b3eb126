/* The command line. */
#ifndef TY_CLI_OPTIONS_H
#define TY_CLI_OPTIONS_H

#include "base/writer.h"

#include <tensoryard/context.h>

/* Bits, so that a flag can name the commands that take it. */
typedef enum command_kind {
    COMMAND_DEVICES = 1,
    COMMAND_DOCTOR = 2,
    COMMAND_CONFIG = 4,
    COMMAND_PLAN = 8,
    COMMAND_RUN = 16,
    COMMAND_BENCH = 32,
    COMMAND_SERVE = 64,
    MODEL_COMMANDS = COMMAND_PLAN | COMMAND_RUN | COMMAND_BENCH
} command_kind;

/* In the order of the help text. */
typedef enum flag_kind {
    FLAG_SAVE,
    FLAG_INPUT,
    FLAG_DIM,
    FLAG_DOT,
    FLAG_OUTPUT_DIR,
    FLAG_EXPECT,
    FLAG_RTOL,
    FLAG_ATOL,
    FLAG_TRACE,
    FLAG_RUNS,
    FLAG_WARMUP,
    FLAG_HOST_TENSORS,
    FLAG_DEVICES,
    FLAG_THREADS,
    FLAG_PRECISION,
    FLAG_SET,
    FLAG_CONFIG,
    FLAG_JSON,
    FLAG_VERBOSE,
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_COUNT
} flag_kind;

typedef struct given_flag {
    flag_kind kind;
    const char *value; /* "" for a flag that takes none */
} given_flag;

typedef struct command_line {
    const char *model;
    given_flag *flags; /* in the order given; freed with free() */
    size_t flag_count;
} command_line;

/* `arguments` are those after the command's name. Without a command, `command` is 0. After a
   failure the line still holds the flags that were understood. */
ty_status options_parse(unsigned command, int count, char **arguments, command_line *out_line,
                        ty_error *error);
/* The value that the flag was last given; NULL if it was not. */
const char *options_value(const command_line *line, flag_kind kind);
/* These leave the number alone if the flag was not given. */
ty_status options_count(const command_line *line, flag_kind kind, uint32_t least, uint32_t *count,
                        ty_error *error);
ty_status options_tolerance(const command_line *line, flag_kind kind, double *tolerance,
                            ty_error *error);
/* Adds the machine's files, then --config, then the other flags. */
ty_status options_configure(const command_line *line, ty_config *config, ty_error *error);
/* A context with those settings. With `survey` it is made by ty_context_survey. */
ty_status options_context(const command_line *line, bool survey, ty_context **out_context,
                          ty_error *error);
/* Lists the flags of a command, or with 0 those that all commands take. */
void options_describe(unsigned command, ty_writer *writer);

#endif
