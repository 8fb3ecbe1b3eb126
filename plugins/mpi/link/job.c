#include "link/job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static const uint64_t settling_time = 5 * TY_SECOND;

/* Under the network's lock. */
static struct {
    network net;
    net_greeting greeting;
    net_greeting *greetings; /* by rank */
    uint64_t deadline;       /* of the roll call */
    pid_t process;           /* that joined; 0 before */
    bool owns_mpi;
    bool has_thread;
    pthread_t thread;
    bool answered; /* the roll call is over, for better or worse */
    bool joined;
    bool abandoned; /* the servers have been told of a failure */
    bool closed;
    bool in_order; /* it was closed so */
    bool leaving;
} job = {.net = {.lock = PTHREAD_MUTEX_INITIALIZER, .over = PTHREAD_COND_INITIALIZER}};

/* ---- The roll call ---- */

static void fail_to_meet(network *net) {
    net_fail(net,
             "not every rank joined within plugin.mpi.start_timeout. One may have ended or be slow "
             "to start. Each must run `tensoryard serve`, or load the mpi plugin: name mpi in rank "
             "0's core.devices");
}

/* Gives up the lock between looks. False after a failure. */
static bool await_request(network *net, int code, MPI_Request *request) {
    int done = 0;
    while (net_check_call(net, code, "meeting the other ranks") && !done && !net_has_failed(net)) {
        code = MPI_Test(request, &done, MPI_STATUS_IGNORE);
        if (!done && ty_now() > job.deadline) {
            fail_to_meet(net);
        } else if (!done) {
            net_unlock(net);
            (void)nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
            net_lock(net);
        }
    }
    return !net_has_failed(net);
}

static void take_greetings(network *net) {
    for (int rank = 0; rank < net->size; rank++) {
        net_greeting *greeting = &job.greetings[rank];
        greeting->release[sizeof greeting->release - 1] = '\0';
        greeting->machine[sizeof greeting->machine - 1] = '\0';
        net->ranks[rank].greeting = *greeting;
        if (strcmp(greeting->release, TY_VERSION) != 0 || greeting->layout != job.greeting.layout) {
            net_fail(net,
                     "rank %d on %s has Tensoryard %s, and rank %d has %s. All need one build, on "
                     "one byte order",
                     rank, greeting->machine, greeting->release, net->rank, TY_VERSION);
        }
    }
    net->timeout = job.greetings[0].timeout;
}

static void call_roll(network *net) {
    MPI_Comm_rank(MPI_COMM_WORLD, &net->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &net->size);
    net->ranks = calloc((size_t)net->size, sizeof *net->ranks);
    job.greetings = calloc((size_t)net->size, sizeof *job.greetings);
    /* It outlives this call if the time runs out. */
    static MPI_Request request;
    if (!net_check_memory(net, net->ranks) || !net_check_memory(net, job.greetings) ||
        !await_request(net, MPI_Comm_idup(MPI_COMM_WORLD, &net->all, &request), &request)) {
        return;
    }
    MPI_Comm_set_errhandler(net->all, MPI_ERRORS_RETURN);
    int bytes = sizeof job.greeting;
    int code = MPI_Iallgather(&job.greeting, bytes, MPI_BYTE, job.greetings, bytes, MPI_BYTE,
                              net->all, &request);
    if (await_request(net, code, &request)) {
        take_greetings(net);
    }
    if (!net_has_failed(net)) {
        code = MPI_Comm_split(net->all, net->serves ? 0 : MPI_UNDEFINED, net->rank, &net->servers);
        job.joined = net_check_call(net, code, "grouping the servers");
    }
}

/* ---- Giving up ---- */

static bool drives(const network *net) {
    return net->rank == 0 && !net->serves;
}

/* Tells the servers that are left why the job is over, as far as that can still be done. */
static void abandon_servers(network *net) {
    if (job.abandoned) {
        return;
    }
    job.abandoned = true;
    static wire_writer notice;
    notice = wire_begin(MESSAGE_ABANDON);
    wire_put_text(&notice, net->failure.message);
    MPI_Request *requests = calloc((size_t)net->size, sizeof(MPI_Request));
    for (int rank = 1; rank < net->size && requests != NULL && !notice.failed; rank++) {
        if (net->ranks[rank].greeting.serves &&
            MPI_Isend(notice.data, (int)notice.size, MPI_BYTE, rank, TAG_MESSAGE, net->all,
                      &requests[rank]) == MPI_SUCCESS) {
            MPI_Request_free(&requests[rank]);
        }
    }
    free(requests);
}

/* After a failure rank 0 sends no heartbeats, so the servers would come to blame it. It tells them
   the truth before then, but not at once: the launcher ends the program when a server exits. */
static void await_leaving(network *net) {
    uint64_t deadline = ty_now() + net->timeout / 2;
    struct timespec until = ty_timespec_of(deadline);
    while (!job.leaving) {
        if (!drives(net) || net->timeout == 0 || job.closed || job.abandoned) {
            pthread_cond_wait(&net->kick, &net->lock);
        } else if (ty_now() < deadline) {
            pthread_cond_timedwait(&net->kick, &net->lock, &until);
        } else {
            abandon_servers(net);
        }
    }
}

/* ---- The network's thread ---- */

/* MPI's libraries take over some signals, which are the program's to handle. */
static bool start_mpi(void) {
    struct sigaction actions[SIGSYS + 1];
    for (int number = 1; number <= SIGSYS; number++) {
        (void)sigaction(number, NULL, &actions[number]);
    }
    int level = MPI_THREAD_SINGLE;
    int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    for (int number = 1; number <= SIGSYS; number++) {
        /* A transport may ignore SIGPIPE, and count on that. */
        if (number != SIGPIPE) {
            (void)sigaction(number, &actions[number], NULL);
        }
    }
    return code == MPI_SUCCESS && level >= MPI_THREAD_SERIALIZED;
}

/* MPI_Init cannot be given a time limit, so it is called here while the joiner keeps the time. The
   thread that starts MPI must also finalise it. */
static void *run_network(void *argument) {
    network *net = argument;
    (void)prctl(PR_SET_TIMERSLACK, 5000);
    bool started = !job.owns_mpi || start_mpi();
    net_lock(net);
    if (!started) {
        net_fail(net, "MPI cannot be started with MPI_THREAD_SERIALIZED");
    } else if (!net_has_failed(net)) {
        call_roll(net);
    }
    job.answered = true;
    net_notify(net);
    net_stand_by(net);
    if (job.joined) {
        await_leaving(net);
    }
    bool finalises = job.owns_mpi && job.in_order;
    net_unlock(net);
    if (finalises) {
        MPI_Finalize();
    }
    return NULL;
}

static void meet_on_thread(network *net) {
    if (!ty_thread_start(&job.thread, run_network, net)) {
        job.has_thread = false;
        net_fail(net, "no thread can be started for MPI");
        return;
    }
    struct timespec until = ty_timespec_of(job.deadline);
    while (!job.answered && ty_now() <= job.deadline) {
        pthread_cond_timedwait(&net->changed, &net->lock, &until);
    }
    if (!job.joined) {
        fail_to_meet(net);
        pthread_detach(job.thread);
        job.has_thread = false;
    }
}

/* ---- Leaving ---- */

static bool has_settled(const void *argument) {
    const network *net = argument;
    return net->request_count == 0;
}

static bool have_servers_followed(const void *argument) {
    const network *net = argument;
    for (int rank = 0; rank < net->size; rank++) {
        if (net->ranks[rank].greeting.serves && net->ranks[rank].stage != net->stage) {
            return false;
        }
    }
    return true;
}

/* All servers are told under one hold of the lock, so work for several reaches all or none. */
static void lead_servers(network *net, net_stage stage, uint32_t kind) {
    for (int rank = 1; rank < net->size; rank++) {
        if (net->ranks[rank].greeting.serves) {
            net_send_bare(net, rank, kind);
        }
    }
    net->stage = stage;
    (void)net_await(net, have_servers_followed, net, TY_FOREVER);
}

static bool has_reached(const void *stage) {
    return job.net.stage >= *(const net_stage *)stage;
}

void job_await_stage(net_stage stage) {
    network *net = &job.net;
    if (!job.has_thread) {
        (void)net_await(net, has_reached, &stage, TY_FOREVER);
    }
    while (!has_reached(&stage) && !net_has_failed(net)) {
        pthread_cond_wait(&net->over, &net->lock);
    }
}

ty_status job_close(ty_error *error) {
    network *net = &job.net;
    job.closed = true;
    if (drives(net)) {
        lead_servers(net, STAGE_DRAINING, MESSAGE_DRAIN);
        lead_servers(net, STAGE_ENDING, MESSAGE_END);
    }
    if (!net_await(net, has_settled, net, ty_now() + settling_time)) {
        net_fail(net, "rank 0 ended while data was in flight");
    }
    ty_status status = net_status(net, error);
    if (status != TY_OK && drives(net)) {
        abandon_servers(net);
    }
    job.in_order = status == TY_OK;
    net_fail(net, "the MPI job has ended");
    return status;
}

void job_leave(void) {
    net_lock(&job.net);
    job.leaving = true;
    pthread_cond_signal(&job.net.kick);
    net_unlock(&job.net);
    if (job.has_thread) {
        pthread_join(job.thread, NULL);
    }
}

/* False unless the job has ended in order. A server closes by itself, when rank 0 says so. */
static bool close_and_leave(void) {
    if (getpid() != job.process) {
        return true;
    }
    net_lock(&job.net);
    bool open = !job.closed && !job.net.serves;
    bool well = open ? job_close(NULL) == TY_OK : job.in_order;
    net_unlock(&job.net);
    if (open) {
        job_leave();
    }
    return well;
}

static void leave_at_exit(void) {
    (void)close_and_leave();
}

/* The program is in MPI_Finalize, which would wait for a dead rank for ever. */
static int leave_at_finalize(MPI_Comm self, int key, void *value, void *extra) {
    (void)self;
    (void)key;
    (void)value;
    (void)extra;
    net_lock(&job.net);
    job.owns_mpi = false;
    net_unlock(&job.net);
    if (!close_and_leave()) {
        /* MPICH's launcher drops what it has not yet read, such as the program's error. */
        (void)fflush(NULL);
        (void)nanosleep(&(struct timespec){.tv_nsec = 500000000}, NULL);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    return MPI_SUCCESS;
}

static void arrange_to_leave(void) {
    (void)atexit(leave_at_exit);
    int key = MPI_KEYVAL_INVALID;
    if (MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave_at_finalize, &key, NULL) ==
        MPI_SUCCESS) {
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    }
}

/* ---- Joining ---- */

static uint64_t duration_of(const ty_host *host, const char *key) {
    return (uint64_t)(ty_host_option(host, NULL, key).real * 1e9);
}

/* A thread of our own may call MPI only if no call of the program's can be in its way. */
static void choose_threading(const ty_host *host) {
    int started = 0;
    int level = MPI_THREAD_MULTIPLE;
    MPI_Initialized(&started);
    if (started) {
        MPI_Query_thread(&level);
    }
    job.owns_mpi = !started;
    job.has_thread = level == MPI_THREAD_MULTIPLE;
    if (!job.has_thread) {
        ty_host_log(host, level < MPI_THREAD_SERIALIZED ? TY_LOG_WARNING : TY_LOG_INFO,
                    "MPI was started without MPI_THREAD_MULTIPLE, and a session's threads call it "
                    "too: make no MPI call while a run is pending");
    }
}

static void join(const ty_host *host, network *net) {
    ty_condition_init(&net->changed);
    ty_condition_init(&net->kick);
    job.process = getpid();
    uint64_t patience = duration_of(host, "start_timeout");
    job.deadline = patience != 0 ? ty_now() + patience : TY_FOREVER;
    net->spin = duration_of(host, "spin");
    choose_threading(host);
    job.greeting = (net_greeting){
        .release = TY_VERSION,
        .layout = (uint32_t)(sizeof(ty_operand) << 20 | sizeof(ty_support) << 10 |
                             sizeof(ty_device_description)),
        .serves = net->serves,
        .timeout = duration_of(host, "timeout"),
        .beats = job.has_thread,
    };
    (void)gethostname(job.greeting.machine, sizeof job.greeting.machine - 1);
    if (job.has_thread) {
        meet_on_thread(net);
    } else {
        call_roll(net);
    }
    if (job.joined) {
        arrange_to_leave();
    }
}

ty_status job_join(const ty_host *host, bool serves, void (*deliver)(void *, net_message *),
                   void *user, network **out_net, ty_error *error) {
    network *net = &job.net;
    int finalised = 0;
    MPI_Finalized(&finalised);
    net_lock(net);
    if (finalised || job.process != 0) {
        net_unlock(net);
        return ty_fail(error, TY_NOT_FOUND,
                       "this process has already played its part in the MPI job");
    }
    *out_net = net;
    net->serves = serves;
    net->deliver = deliver;
    net->user = user;
    join(host, net);
    if (!job.joined) {
        ty_error_format(error, TY_DEVICE_ERROR, "%s", net->failure.message);
        net_unlock(net);
        return TY_DEVICE_ERROR;
    }
    return TY_OK;
}

ty_status job_check_size(ty_error *error) {
    if (job.net.size > 1) {
        return TY_OK;
    }
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    MPI_Get_library_version(version, &length);
    return ty_fail(error, TY_NOT_FOUND,
                   "MPI sees a job of one rank. Start several, with the launcher of the MPI that "
                   "the plugin was built for: %.*s",
                   (int)strcspn(version, ",\n"), version);
}
