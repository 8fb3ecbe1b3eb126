#include "server/worker.h"

#include <stdlib.h>

static void *run(void *argument) {
    worker *self = argument;
    net_lock(self->net);
    while (self->first != NULL || !self->stopping) {
        net_message *message = self->first;
        if (message == NULL) {
            pthread_cond_wait(&self->wake, &self->net->lock);
            continue;
        }
        self->first = message->next;
        if (!net_has_failed(self->net)) {
            self->handle(self->owner, message);
        }
        free(message);
    }
    net_unlock(self->net);
    return NULL;
}

bool worker_start_thread(network *net, pthread_t *out_thread, void *(*function)(void *),
                         void *argument) {
    bool started = ty_thread_start(out_thread, function, argument);
    if (!started) {
        net_fail(net, "rank %d cannot start another thread", net->rank);
    }
    return started;
}

void worker_post(worker *self, network *net, net_message *message) {
    if (!self->started) {
        self->net = net;
        self->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        self->started = worker_start_thread(net, &self->thread, run, self);
    }
    if (!self->started) {
        free(message);
        return;
    }
    *(self->first == NULL ? &self->first : &self->last->next) = message;
    self->last = message;
    pthread_cond_signal(&self->wake);
}

void worker_stop(worker *self) {
    if (!self->started) {
        return;
    }
    self->stopping = true;
    pthread_cond_signal(&self->wake);
    net_unlock(self->net);
    pthread_join(self->thread, NULL);
    net_lock(self->net);
    pthread_cond_destroy(&self->wake);
    self->started = false;
    self->stopping = false;
}
