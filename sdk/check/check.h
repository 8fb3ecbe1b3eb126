/* tensoryard-check. The supervisor never loads the plugin: workers do, and write their findings
   to shared memory, so that a crash or a hang costs one check. */
#ifndef TY_CHECK_CHECK_H
#define TY_CHECK_CHECK_H

#include "cases/case.h"

#include <tensoryard/host_kit.h>

/* X(name, number, summary). docs/plugins.md has them in full. The numbers are permanent. */
#define TY_REQUIREMENTS(X)                                                                         \
    X(ENTRY, 1, "the entry point and the tables are complete")                                     \
    X(DESCRIPTION, 2, "devices are described consistently")                                        \
    X(QUERIES, 3, "queries are repeatable and open nothing")                                       \
    X(DECLINING, 4, "what is unknown is declined, with a reason")                                  \
    X(ACCEPTING, 5, "what is accepted can be prepared and run")                                    \
    X(RESULTS, 6, "results agree with the reference")                                              \
    X(BOUNDS, 7, "only outputs and scratch are written")                                           \
    X(RESUBMITTING, 8, "each submit uses its own addresses and scalars")                           \
    X(PREPARING, 9, "prepare writes to no slot")                                                   \
    X(COPIES, 10, "copies move any count at any offset")                                           \
    X(STREAMS, 11, "streams count tickets, keep order and wait for each other")                    \
    X(LIMITS, 12, "declared limits hold")                                                          \
    X(ERRORS, 13, "a failure is reported and leaves the device usable")                            \
    X(STRUCTS, 14, "struct sizes and array strides are respected")                                 \
    X(EXTENSIONS, 15, "extensions keep their contracts")                                           \
    X(MANNERS, 16, "the plugin never crashes, hangs, exits, prints or handles signals")

typedef enum requirement {
#define REQUIREMENT_ENUMERATOR(name, number, summary) REQUIRE_##name = (number),
    TY_REQUIREMENTS(REQUIREMENT_ENUMERATOR)
#undef REQUIREMENT_ENUMERATOR
} requirement;

typedef enum verdict { NOT_RUN, PASSED, UNSUPPORTED, FAILED } verdict;

typedef struct finding {
    verdict verdict;
    requirement broken;
    char name[TY_CASE_NAME];
    ty_note note; /* why it is unsupported, or how it failed */
} finding;

/* Each of these records a verdict, and returns false, for the caller to return. */
bool finding_fail(finding *found, requirement broken, const char *format, ...) TY_PRINTF(3, 4);
bool finding_unsupported(finding *found, const char *format, ...) TY_PRINTF(2, 3);
/* True if a plugin's call succeeded. Otherwise it fails, with the call's message. */
bool finding_call(finding *found, requirement broken, const char *call, ty_status status,
                  const ty_error *error);

enum { MOST_PATTERNS = 64, MOST_JOBS = 64 };
enum { EXIT_PASSED = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_NO_DEVICE = 77 };

typedef struct patterns {
    const char *items[MOST_PATTERNS];
    uint32_t count;
} patterns;

typedef struct options {
    ty_hosting hosting;
    patterns settings;
    patterns only;
    patterns skip;
    uint32_t every;
    uint32_t jobs;
    uint32_t timeout; /* seconds for one check */
    bool json;
    bool list;
    bool verbose;
    bool in_process;
} options;

/* An open device of the plugin, with one stream. */
typedef struct subject {
    const ty_hosted *hosted;
    const ty_device_api *api;
    uint32_t index;
    ty_device_description description;
    ty_packing_extension packing;
    ty_device *device;
    ty_stream *stream;
    uint64_t tickets; /* that `stream` has given out */
    bool opened;
    bool spoiled; /* a call failed or is still pending, so a new process should go on */
} subject;

/* ---- Checks (trial.c, shrink.c, queries.c, devices.c, extensions.c) ---- */

typedef struct trial_style {
    bool longer_structs; /* as a later host would pass them */
    bool pipelined;      /* both runs are submitted before either is waited for */
    bool retiring;       /* it is prepared twice, the second time from the first */
} trial_style;

/* Runs a case on the device and with the reference. */
bool trial_run(subject *tested, const ty_case *tried, trial_style style, finding *found);
/* Adds to a finding the smallest part of its case that fails too. The case is left as that part. */
void trial_shrink(subject *tested, ty_case *tried, finding *found);

typedef struct contract {
    const char *name;
    bool (*check)(subject *tested, finding *found);
} contract;

/* Each list ends with a NULL name. The first is checked with no device open. */
extern const contract query_contracts[];
extern const contract device_contracts[];

/* ---- Running the checks (watch.c, worker.c, supervisor.c, report.c) ---- */

/* Looks out for a plugin that hangs, prints to standard output or takes a signal. */
typedef struct watch {
    int output; /* the real standard output while `capture` stands in for it; else -1 */
    int capture;
    uint64_t handled; /* a bit for each signal that is not at its default */
} watch;

void watch_begin(watch *watched, const options *chosen);
/* The time limit runs on, until the next watch begins. */
void watch_end(const watch *watched, finding *found);

typedef struct worker_state {
    uint32_t next;    /* the first check that is still to do */
    bool checking;    /* inside check `next` */
    bool finished;    /* with all its checks */
    int verdict_exit; /* not 0 if the plugin could not be loaded, and the program ends so */
    finding own;      /* of loading and unloading */
} worker_state;

/* Shared between the processes. */
typedef struct board {
    char plugin[64];
    ty_device_description description;
    uint32_t shrunk;
    worker_state workers[MOST_JOBS];
    uint32_t count;
    finding findings[];
} board;

/* Calls `visit` with the name of each chosen check, and returns how many there are. */
uint32_t checks_list(const options *chosen, void (*visit)(const char *name));
/* Does the checks from its `next` on whose number is `job` modulo the jobs. It may stop early. */
void worker_run(const options *chosen, board *shared, uint32_t job);
/* Returns the program's exit status. */
int supervise(const options *chosen);

void report_finding(const options *chosen, const finding *found);
int report_all(const options *chosen, const board *shared);
void report_names(const options *chosen);

#endif
