/* tensoryard serve: the command of that name, which a plugin provides. */
#include "cli/commands.h"

ty_status command_serve(const command_line *line, answer *out, ty_error *error) {
    ty_config *config = NULL;
    TY_TRY(ty_config_create(&config, error));
    ty_status status = options_configure(line, config, error);
    if (status == TY_OK) {
        status = ty_command_run(config, "serve", error);
    }
    ty_config_release(config);
    ty_writer_printf(&out->text, "%s", out->json ? "{}\n" : "");
    return status;
}
