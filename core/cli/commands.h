/* The commands. Each writes its standard output to an `answer`. */
#ifndef TY_CLI_COMMANDS_H
#define TY_CLI_COMMANDS_H

#include "cli/options.h"

typedef struct answer {
    ty_writer text;
    bool json;
    /* The text is whole, and is printed even though the command fails. */
    bool stands;
} answer;

ty_status command_devices(const command_line *line, answer *out, ty_error *error);
ty_status command_doctor(const command_line *line, answer *out, ty_error *error);
ty_status command_config(const command_line *line, answer *out, ty_error *error);
ty_status command_plan(const command_line *line, answer *out, ty_error *error);
ty_status command_run(const command_line *line, answer *out, ty_error *error);
ty_status command_bench(const command_line *line, answer *out, ty_error *error);
ty_status command_serve(const command_line *line, answer *out, ty_error *error);

#endif
