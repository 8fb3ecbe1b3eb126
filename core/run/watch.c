#include "run/watch.h"

ty_status ty_watch_report(const ty_watch *watch, ty_stage stage, uint64_t done, uint64_t total,
                          ty_error *error) {
    if (watch->progress != NULL) {
        watch->progress(watch->user, stage, done, total);
    }
    return ty_watch_check(watch, stage == TY_STAGE_LOADING ? "loading" : "preparing", error);
}

void ty_watch_report_run(ty_watch *watch, uint64_t run, uint64_t done, uint64_t total) {
    if (watch->progress == NULL) {
        return;
    }
    pthread_mutex_lock(&watch->lock);
    if (run > watch->reported_run || (run == watch->reported_run && done > watch->reported_steps)) {
        watch->reported_run = run;
        watch->reported_steps = done;
        watch->progress(watch->user, TY_STAGE_RUNNING, done, total);
    }
    pthread_mutex_unlock(&watch->lock);
}
