/* Starts workers, and starts one again after the check that ended it. */
#include "check.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Past this many restarts a plugin has shown enough. */
enum { MOST_RESTARTS = 60, EXIT_WORKER = 64 };

static pid_t start_worker(const options *chosen, board *shared, uint32_t job) {
    (void)fflush(NULL);
    pid_t process = fork();
    if (process == 0) {
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        worker_run(chosen, shared, job);
        /* Exit handlers, a leak checker among them, run only after a clean unloading. */
        if (shared->workers[job].finished) {
            exit(EXIT_WORKER);
        }
        _exit(EXIT_WORKER);
    }
    return process;
}

static void blame(const options *chosen, finding *found, int status) {
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) {
        finding_fail(found, REQUIRE_MANNERS, "it hung for %u s; --timeout allows longer",
                     chosen->timeout);
    } else if (WIFSIGNALED(status)) {
        finding_fail(found, REQUIRE_MANNERS,
                     "it crashed with signal %d (%s); under a debugger, --inline shows where",
                     WTERMSIG(status), strsignal(WTERMSIG(status)));
    } else {
        finding_fail(found, REQUIRE_MANNERS, "it exited with status %d", WEXITSTATUS(status));
    }
}

/* Records how a worker ended, and returns whether it has more to do. */
static bool settle(const options *chosen, board *shared, uint32_t job, int status) {
    worker_state *state = &shared->workers[job];
    if (state->checking) {
        finding *found = &shared->findings[state->next++];
        state->checking = false;
        blame(chosen, found, status);
        report_finding(chosen, found);
        return true;
    }
    if (!WIFEXITED(status) || WEXITSTATUS(status) != EXIT_WORKER) {
        blame(chosen, &state->own, status);
        return false;
    }
    return !state->finished && state->verdict_exit == 0;
}

static bool run_workers(const options *chosen, board *shared) {
    pid_t processes[MOST_JOBS] = {0};
    uint32_t running = 0;
    bool started = true;
    for (uint32_t job = 0; started && job < chosen->jobs; job++) {
        processes[job] = start_worker(chosen, shared, job);
        started = processes[job] > 0;
        running += started;
    }
    for (uint32_t restarts = 0; running > 0;) {
        int status = 0;
        pid_t ended = wait(&status);
        if (ended < 0 && errno != EINTR) {
            return false;
        }
        for (uint32_t job = 0; ended > 0 && job < chosen->jobs; job++) {
            if (processes[job] != ended) {
                continue;
            }
            bool again = settle(chosen, shared, job, status) && restarts++ < MOST_RESTARTS;
            processes[job] = again ? start_worker(chosen, shared, job) : 0;
            started = started && processes[job] >= 0;
            running -= processes[job] <= 0;
        }
    }
    return started;
}

int supervise(const options *chosen) {
    uint32_t count = checks_list(chosen, NULL);
    if (count == 0) {
        (void)fprintf(stderr, "tensoryard-check: no check matches; --list shows their names\n");
        return EXIT_USAGE;
    }
    size_t bytes = sizeof(board) + count * sizeof(finding);
    board *shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        perror("tensoryard-check: cannot map memory for the findings");
        return EXIT_FAILED;
    }
    shared->count = count;
    int status = EXIT_FAILED;
    if (chosen->in_process) {
        worker_run(chosen, shared, 0);
    }
    if (chosen->in_process || run_workers(chosen, shared)) {
        status = report_all(chosen, shared);
    } else {
        perror("tensoryard-check: cannot run a worker process");
    }
    munmap(shared, bytes);
    return status;
}
