/* A child of fork has none of its parent's threads, and drivers do not survive it. So a context
   remembers how many forks lie behind the process that made it. */
#include "loader/loader.h"
#include "run/driver.h"

static unsigned fork_depth;
static bool watching;

static void enter_child(void) {
    fork_depth++;
    ty_driver_reset_host();
}

static void start_watching(void) {
    watching = pthread_atfork(NULL, NULL, enter_child) == 0;
}

ty_status ty_context_mark_process(ty_context *context, ty_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_watching);
    context->fork_depth = fork_depth;
    return watching ? TY_OK : ty_loader_out_of_memory(error);
}

bool ty_context_is_inherited(const ty_context *context) {
    return context != NULL && context->fork_depth != fork_depth;
}

ty_status ty_context_check_process(const ty_context *context, ty_error *error) {
    if (ty_context_is_inherited(context)) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "this handle was inherited through fork, which devices and threads do not "
                       "survive; create a context in this process");
    }
    return TY_OK;
}
