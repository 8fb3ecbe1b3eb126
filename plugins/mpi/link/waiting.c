/* Who polls, and how often. */
#include "link/poll.h"

#include <sched.h>

/* In nanoseconds. */
enum {
    /* Some transports move data only while both ends poll. */
    FLIGHT_SPIN = 5000000,
    /* A yield that lasts this long shows that the core is needed. Spinning then stops for a while:
       a thread that naps is woken at once, but one that yields waits for a whole time slice. */
    SLOW_YIELD = 100000,
    CROWDED_TIME = 200000000,
    SHORTEST_NAP = 10000,
    /* A nap is this fraction of the silence before it, up to a limit. On a crowded core, every
       waking interrupts a computation. */
    NAP_DIVISOR = 32,
    CROWDED_NAP_DIVISOR = 4, /* after a long silence */
    LONG_SILENCE = 2000000,
    BUSY_NAP_LIMIT = 1000000,
    IDLE_NAP_LIMIT = 4000000 /* after a second */
};

void net_lock(network *net) {
    atomic_fetch_add(&net->contenders, 1);
    pthread_mutex_lock(&net->lock);
    atomic_fetch_sub(&net->contenders, 1);
}

void net_unlock(network *net) {
    pthread_mutex_unlock(&net->lock);
}

void net_notify(network *net) {
    pthread_cond_broadcast(&net->changed);
}

void net_kick(network *net) {
    pthread_cond_signal(net->polling ? &net->changed : &net->kick);
}

static void sleep_until(network *net, pthread_cond_t *condition, uint64_t deadline) {
    if (deadline == TY_FOREVER) {
        pthread_cond_wait(condition, &net->lock);
    } else {
        struct timespec until = ty_timespec_of(deadline);
        pthread_cond_timedwait(condition, &net->lock, &until);
    }
}

/* Lets other threads at the lock between two polls, and sleeps if nothing is likely to come soon.
 */
static void rest(network *net, pthread_cond_t *condition, uint64_t deadline) {
    uint64_t now = ty_now();
    uint64_t silence = now - net->active;
    bool is_soon = silence < net->spin || (net->request_count != 0 && silence < FLIGHT_SPIN);
    if (is_soon && now >= net->crowded) {
        pthread_mutex_unlock(&net->lock);
        do {
            (void)sched_yield();
        } while (atomic_load(&net->contenders) != 0);
        uint64_t back = ty_now();
        pthread_mutex_lock(&net->lock);
        net->crowded = back - now > SLOW_YIELD ? back + CROWDED_TIME : net->crowded;
        return;
    }
    uint64_t limit = silence < TY_SECOND ? BUSY_NAP_LIMIT : IDLE_NAP_LIMIT;
    bool is_coarse = now < net->crowded && net->request_count == 0 && silence > LONG_SILENCE;
    uint64_t divisor = is_coarse ? CROWDED_NAP_DIVISOR : NAP_DIVISOR;
    uint64_t nap = SHORTEST_NAP + silence / divisor;
    uint64_t end = now + (nap < limit ? nap : limit);
    sleep_until(net, condition, end < deadline ? end : deadline);
}

/* Rank 0 hears only what it has asked for. */
static bool expects_messages(const network *net) {
    return net->serves || net->request_count != 0 || net->transfers.count != 0;
}

bool net_await(network *net, bool (*ready)(const void *), const void *argument, uint64_t deadline) {
    bool leads = false;
    bool late = false;
    while (!net_has_failed(net) && !ready(argument) && !late) {
        late = deadline != TY_FOREVER && ty_now() >= deadline;
        leads = leads || !net->polling;
        if (leads) {
            net->polling = true;
            (void)net_poll(net);
        }
        if (late || net_has_failed(net) || ready(argument)) {
            continue;
        }
        if (leads) {
            rest(net, &net->changed, deadline);
        } else {
            sleep_until(net, &net->changed, deadline);
        }
    }
    if (leads) {
        net->polling = false;
        net_notify(net);
        if (expects_messages(net)) {
            net_kick(net);
        }
    }
    return !net_has_failed(net) && ready(argument);
}

static bool is_set(const void *flag) {
    return *(const bool *)flag;
}

bool net_await_flag(network *net, const bool *flag) {
    return net_await(net, is_set, flag, TY_FOREVER);
}

void net_stand_by(network *net) {
    while (!net_has_failed(net)) {
        if (!net->polling) {
            (void)net_poll(net);
        }
        if (net_has_failed(net)) {
            break;
        }
        if (!net->polling && expects_messages(net)) {
            rest(net, &net->kick, TY_FOREVER);
        } else {
            uint64_t beat = ty_now() + net->timeout / BEATS_PER_TIMEOUT;
            sleep_until(net, &net->kick, net->timeout != 0 ? beat : TY_FOREVER);
        }
    }
}
