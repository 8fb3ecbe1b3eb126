/* Joining the MPI job, and leaving it. A process can do each only once. */
#ifndef TY_MPI_JOB_H
#define TY_MPI_JOB_H

#include "link/network.h"

/* Starts MPI unless the program has, and meets the other ranks. Messages go to `deliver` from then
   on. The network lasts as long as the process, and is returned locked. A rank that does not serve
   leaves when the process exits, or when the program finalises MPI. */
ty_status job_join(const ty_host *host, bool serves, void (*deliver)(void *, net_message *),
                   void *user, network **out_net, ty_error *error);
/* TY_NOT_FOUND if this rank is alone, as each is under the launcher of another MPI. */
ty_status job_check_size(ty_error *error);

/* For a server: gives up the lock until rank 0 announces the stage, or the network fails. */
void job_await_stage(net_stage stage);
/* Lets the messages in flight land, and closes the network, which is locked. Returns the failure
   that kept the job from ending in order, if there was one. */
ty_status job_close(ty_error *error);
/* After that, and without the lock: finalises MPI if it was started here, and all is well. */
void job_leave(void);

#endif
