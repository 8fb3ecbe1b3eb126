/* Each thread has a stack that makecontext starts. From then on _longjmp switches between them,
   since it makes no system call; the fortified one would refuse. */
#undef _FORTIFY_SOURCE
#include "host_threads.h"

#include "amd/call.h"

#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

enum { STACK_BYTES = 33 << 10, TEAM = 32 };

typedef struct fibre {
    jmp_buf state;
    struct fibre *next;
    uint32_t reads;
    uint32_t posted[2]; /* in turn, so that one meeting serves each read */
} fibre;

typedef struct fibre_list {
    fibre *first, *last;
} fibre_list;

/* As on the hardware, a thread that has ended is not waited for. */
typedef struct barrier {
    fibre_list waiting;
    uint32_t arrived, alive;
} barrier;

host_thread_place host_place;
bool host_misplaces_sums;
_Alignas(16) unsigned char shared_memory[HOST_SHARED_BYTES];

static fibre fibres[HOST_MOST_THREADS];
static _Alignas(64) char stacks[HOST_MOST_THREADS][STACK_BYTES];
static uint32_t started;
static fibre_list ready;
static barrier block_barrier, team_barriers[HOST_MOST_THREADS / TEAM];
static jmp_buf caller;
static host_kernel running;
static bool has_faulted;

static void append(fibre_list *list, fibre_list more) {
    if (more.first != NULL) {
        *(list->first == NULL ? &list->first : &list->last->next) = more.first;
        list->last = more.last;
        more.last->next = NULL;
    }
}

/* Saves the running code in `state`, and goes on with a ready thread, or else with the caller. */
static void switch_from(jmp_buf state) {
    if (_setjmp(state) != 0) {
        return;
    }
    fibre *next = ready.first;
    if (next == NULL) {
        _longjmp(caller, 1);
    }
    ready.first = next->next;
    host_place.thread = (uint32_t)(next - fibres);
    _longjmp(next->state, 1);
}

static void release_if_complete(barrier *meeting) {
    if (meeting->arrived == meeting->alive) {
        append(&ready, meeting->waiting);
        *meeting = (barrier){.alive = meeting->alive};
    }
}

static void meet(barrier *meeting) {
    fibre *own = &fibres[host_place.thread];
    append(&meeting->waiting, (fibre_list){own, own});
    meeting->arrived++;
    release_if_complete(meeting);
    switch_from(own->state);
}

void host_meet_block(void) {
    meet(&block_barrier);
}

void host_meet_team(void) {
    meet(&team_barriers[host_place.thread / TEAM]);
}

uint32_t host_wave_read(uint32_t value, uint32_t lane) {
    uint32_t thread = host_place.thread;
    uint32_t source = thread / host_place.lanes * host_place.lanes + lane % host_place.lanes;
    uint32_t turn = fibres[thread].reads++ % 2;
    has_faulted |= source / TEAM != thread / TEAM;
    fibres[thread].posted[turn] = value;
    host_meet_team();
    return fibres[source].posted[turn];
}

static void thread_main(void) {
    for (uint32_t thread = host_place.thread;;) {
        switch_from(fibres[thread].state);
        const amd_parameters *parameters = host_place.parameters;
        running(&parameters->call, &parameters->program);
        barrier *meetings[] = {&block_barrier, &team_barriers[thread / TEAM]};
        for (int index = 0; index < 2; index++) {
            meetings[index]->alive--;
            release_if_complete(meetings[index]);
        }
    }
}

static void start_thread(void) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[started], .ss_size = STACK_BYTES};
    makecontext(&context, thread_main, 0);
    host_place.thread = started++;
    if (_setjmp(caller) == 0) {
        setcontext(&context);
    }
}

bool host_run_kernel(host_kernel kernel, const void *parameters, uint32_t lanes, uint32_t blocks,
                     uint32_t threads) {
    while (started < threads) {
        start_thread();
    }
    running = kernel;
    has_faulted = false;
    for (uint32_t block = 0; block < blocks && !has_faulted; block++) {
        host_place = (host_thread_place){parameters, lanes, block, 0};
        block_barrier = (barrier){.alive = threads};
        memset(team_barriers, 0, sizeof team_barriers);
        for (uint32_t thread = 0; thread < threads; thread++) {
            team_barriers[thread / TEAM].alive++;
            fibres[thread].reads = 0;
            append(&ready, (fibre_list){&fibres[thread], &fibres[thread]});
        }
        switch_from(caller);
        if (block_barrier.alive != 0) {
            has_faulted = true;
            started = 0;
        }
    }
    return !has_faulted;
}
