/* The plugin's one command. */
#ifndef TY_MPI_SERVE_H
#define TY_MPI_SERVE_H

#include <tensoryard/plugin.h>

/* Offers the lent devices to rank 0, until that rank ends. */
ty_status server_serve(const ty_host *host, const ty_command *command, ty_error *error);

#endif
