/* What a launcher's environment says, before MPI is started. */
#ifndef TY_MPI_LAUNCH_H
#define TY_MPI_LAUNCH_H

#include <tensoryard/kit.h>

/* TY_NOT_FOUND, with the reason, unless this process is one of several ranks. Unless it `insists`,
   also where the launcher says that all ranks run one command, so that none is a server. */
ty_status launch_check(bool insists, ty_error *error);

#endif
