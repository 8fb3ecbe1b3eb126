/* Between network.c and waiting.c. */
#ifndef TY_MPI_POLL_H
#define TY_MPI_POLL_H

#include "link/network.h"

enum { BEATS_PER_TIMEOUT = 8 };

/* Does what can be done without waiting, and says whether there was anything. */
bool net_poll(network *net);

#endif
