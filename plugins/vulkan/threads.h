#ifndef VULKAN_THREADS_H
#define VULKAN_THREADS_H

#include <tensoryard/system.h>

/* Calls `work` on this thread, and on others up to `count` in all if they can be had. */
static inline void vk_run_on_threads(void *(*work)(void *), void *argument, uint32_t count) {
    enum { MAX_HELPERS = 16 };
    pthread_t helpers[MAX_HELPERS];
    uint32_t started = 0;
    while (started < MAX_HELPERS && started + 1 < count &&
           ty_thread_start(&helpers[started], work, argument)) {
        started++;
    }
    work(argument);
    for (uint32_t i = 0; i < started; i++) {
        pthread_join(helpers[i], NULL);
    }
}

#endif
