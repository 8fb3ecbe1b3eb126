/* What the caller has given a session to follow and stop its work. */
#ifndef TY_RUN_WATCH_H
#define TY_RUN_WATCH_H

#include <pthread.h>
#include <tensoryard/kit.h>
#include <tensoryard/session.h>

/* The first three change only while nothing is pending. */
typedef struct ty_watch {
    const volatile int32_t *cancel_flag;
    ty_progress_function progress;
    void *user;

    pthread_mutex_t lock; /* held in `progress` during runs, and for what follows */
    uint64_t reported_run;
    uint64_t reported_steps;
} ty_watch;

static inline bool ty_watch_is_set(const ty_watch *watch) {
    return watch->cancel_flag != NULL || watch->progress != NULL;
}

/* Fails if the flag is raised. `doing` completes "cancelled while". */
static inline ty_status ty_watch_check(const ty_watch *watch, const char *doing, ty_error *error) {
    if (watch->cancel_flag != NULL && __atomic_load_n(watch->cancel_flag, __ATOMIC_RELAXED) != 0) {
        return ty_fail(error, TY_CANCELLED, "cancelled while %s", doing);
    }
    return TY_OK;
}

/* Reports a stage of preparing, and then checks the flag. */
ty_status ty_watch_report(const ty_watch *watch, ty_stage stage, uint64_t done, uint64_t total,
                          ty_error *error);
/* For any thread. What lags behind an earlier report is left out. */
void ty_watch_report_run(ty_watch *watch, uint64_t run, uint64_t done, uint64_t total);

#endif
