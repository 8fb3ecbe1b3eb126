/* Runs single nodes on the CPU plugin, through its ABI, and compares them with the reference. */
#ifndef TESTS_CPU_RIG_H
#define TESTS_CPU_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <tensoryard/op_rules.h>

enum { MAX_OPERANDS = TY_MAX_INPUTS + TY_MAX_OUTPUTS };
enum { ISA_AUTO };

/* The place of a name among the choices of plugin.cpu.isa, or -1. */
int isa_named(const char *name);

typedef struct rig {
    const ty_plugin_api *api;
    ty_host host;
    int isa;
    bool wide_activations;
    bool amx;
    ty_plugin *plugin;
    ty_device *device;
} rig;

/* False if this processor lacks the instruction set. */
bool rig_open(rig *self, int isa, uint32_t threads);
void rig_close(rig *self);
uint64_t rig_counter(const rig *self, const char *name);

/* From `low` to `high`, both included. Every run of a program sees the same sequence. */
int64_t random_between(int64_t low, int64_t high);

/* A node and the contents of its tensors, each in an allocation of exactly its size. */
typedef struct problem {
    ty_draft draft;
    int64_t scalars[2];
    void *data[MAX_OPERANDS];
    size_t bytes[MAX_OPERANDS];
    void *expected; /* the output's tensor, once the reference has run */
} problem;

/* Adds the output if the draft has none, and fills every tensor with random values: floats in
   (-1, 1), and integers from 0 to 9. */
void problem_init(problem *self, const ty_draft *draft);
void problem_solve(problem *self);
void problem_release(problem *self);

/* A problem prepared on a device, with a stream and an output of its own. */
typedef struct job {
    const rig *rig;
    const problem *problem;
    ty_stream *stream;
    ty_executable *executable;
    ty_address slots[MAX_OPERANDS + 1];
    void *owned[MAX_OPERANDS + 1];
    void *output;
    uint64_t ticket;
} job;

void job_prepare(job *self, const rig *on, const problem *what);
ty_status job_run(job *self, ty_error *error);
/* The largest difference from the reference, anywhere in the output's tensor, over the root mean
   square of the right answer. */
double job_error(const job *self);
void job_release(job *self);

/* For cmocka: opens every instruction set that the processor has, on one thread and on three. */
int rigs_open(void **state);
int rigs_open_wide(void **state); /* with activations = int16 */
int rigs_close(void **state);
/* Requires each of them to run the node on a fast kernel, within `tolerance` by job_error. These
   release the problem. */
void expect_problem(problem *what, double tolerance);
void expect_node(const ty_draft *draft, double tolerance);

/* A dense operand. */
#define DENSE(dtype, ...)                                                                          \
    ty_operand_dense(dtype, TY_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
/* The same shape with its axes in memory in `order`, such as "0231", and `gap` unused elements
   after each of them. */
ty_operand laid_out(ty_operand operand, const char *order, int64_t gap);
/* The same shape, repeated along the axes in `axes`, such as "01". */
ty_operand broadcast(ty_operand operand, const char *axes);
ty_operand constant(ty_operand operand);
void add_input(ty_draft *draft, ty_operand operand);
void add_output(ty_draft *draft, ty_operand operand);
/* The output that the draft's op would give. */
ty_operand natural_output(const ty_draft *draft);

#endif
