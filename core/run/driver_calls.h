/* What driver.c and queue.c do around each call of a plugin. */
#ifndef TY_RUN_DRIVER_CALLS_H
#define TY_RUN_DRIVER_CALLS_H

#include "run/driver.h"

/* Default mutexes need no destruction, and making one cannot fail. */
#define TY_UNLOCKED PTHREAD_MUTEX_INITIALIZER

/* The first hold opens the device, and the last one to end closes it. */
ty_status ty_driver_hold(ty_driver *driver, ty_error *error);
void ty_driver_unhold(ty_driver *driver);
void ty_driver_begin_call(ty_driver *driver);
void ty_driver_end_call(ty_driver *driver);
/* Passes on a plugin's status, naming the device in its error. */
ty_status ty_driver_outcome(ty_driver *driver, ty_status status, const char *doing,
                            ty_error *error);

#endif
