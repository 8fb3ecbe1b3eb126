/* Runs a staged case, and judges every byte of its buffers. */
#include "stage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A case with less work than this, or with scalars, is submitted a second time. */
static const double second_run_work = 2e6;

/* After a failure work may still be pending, so nothing more is asked of this process. */
static bool stream_call(stage *staged, const char *call, ty_status status) {
    staged->tested->spoiled |= status != TY_OK;
    return finding_call(staged->found, REQUIRE_ACCEPTING, call, status, &staged->error);
}

static bool is_next_ticket(stage *staged, const char *call, uint64_t ticket) {
    subject *tested = staged->tested;
    if (ticket == ++tested->tickets) {
        return true;
    }
    tested->spoiled = true;
    return finding_fail(staged->found, REQUIRE_STREAMS,
                        "%s gave ticket %" PRIu64 ", and its stream's next is %" PRIu64, call,
                        ticket, tested->tickets);
}

static bool transfer(stage *staged, uint32_t index, uint32_t direction, uint64_t *ticket) {
    const stage_buffer *buffer = &staged->buffers[index];
    ty_copy copy = {
        .struct_size = sizeof copy,
        .direction = direction,
        .host = direction == TY_COPY_TO_DEVICE ? buffer->image : buffer->found,
        .device = {buffer->buffer, 0},
        .bytes = buffer->bytes,
    };
    const subject *tested = staged->tested;
    return stream_call(staged, "copy",
                       tested->api->copy(tested->stream, &copy, ticket, &staged->error)) &&
           is_next_ticket(staged, "copy", *ticket);
}

static ty_status await(stage *staged, uint64_t ticket) {
    return staged->tested->api->stream_sync(staged->tested->stream, ticket, TY_FOREVER,
                                            &staged->error);
}

static ty_status submit(stage *staged, uint32_t run, uint64_t *ticket) {
    ty_address slots[STAGE_TENSORS + 1] = {{staged->buffers[0].buffer, 0}};
    int64_t scalars[TY_CASE_SCALARS];
    memcpy(scalars, staged->tried->scalars[run], sizeof scalars);
    for (uint32_t i = 0; i < staged->tensor_count; i++) {
        const stage_tensor *tensor = &staged->tensors[i];
        if (tensor->entry.slot != 0) {
            slots[tensor->entry.slot] =
                (ty_address){staged->buffers[1 + run].buffer, tensor->offsets[run]};
        }
    }
    ty_submission submission = {sizeof submission, staged->tried->scalar_count, slots, scalars};
    const subject *tested = staged->tested;
    ty_status status = tested->api->submit(tested->stream, staged->executable, &submission, ticket,
                                           &staged->error);
    explicit_bzero(slots, sizeof slots);
    explicit_bzero(scalars, sizeof scalars);
    return status;
}

static bool download(stage *staged, uint32_t index) {
    uint64_t ticket = 0;
    return transfer(staged, index, TY_COPY_TO_HOST, &ticket) &&
           stream_call(staged, "stream_sync", await(staged, ticket));
}

/* Fails if any byte of a buffer is not as expected, and names the tensor nearest to the first. */
static bool unchanged(stage *staged, uint32_t index, uint32_t run, requirement broken) {
    const stage_buffer *buffer = &staged->buffers[index];
    if (memcmp(buffer->image, buffer->found, buffer->bytes) == 0) {
        return true;
    }
    int64_t first = 0;
    int64_t changed = 0;
    for (size_t i = buffer->bytes; i-- > 0;) {
        if (buffer->image[i] != buffer->found[i]) {
            first = (int64_t)i;
            changed++;
        }
    }
    uint32_t nearest = 0;
    int64_t distance = INT64_MAX;
    for (uint32_t i = 0; i < staged->tensor_count; i++) {
        const stage_tensor *tensor = &staged->tensors[i];
        int64_t from_start = first - (int64_t)tensor->offsets[run];
        int64_t away = from_start < 0 ? -from_start : from_start - (int64_t)tensor->entry.bytes;
        if ((tensor->entry.slot == 0) == (index == 0) && away < distance) {
            nearest = i;
            distance = away;
        }
    }
    const stage_tensor *tensor = &staged->tensors[nearest];
    return finding_fail(staged->found, broken,
                        "%" PRId64 " bytes changed that must not, the first at byte %" PRId64
                        " of tensor %u%s, which has %" PRIu64 " bytes",
                        changed, first - (int64_t)tensor->offsets[run], nearest,
                        nearest >= staged->tried->tensor_count ? " (scratch or packed)" : "",
                        tensor->entry.bytes);
}

/* Compares an output, and then takes it as expected, so that what still differs is a stray write.
   Between a run-time extent and its bound, an output may hold anything. */
static bool judge_output(stage *staged, uint32_t run, const ty_operand *output) {
    uint8_t *expected = stage_locate(staged, output->tensor, run, false);
    const uint8_t *actual = stage_locate(staged, output->tensor, run, true);
    if (!ty_case_compare(staged->tried, run, output, expected, actual, &staged->found->note)) {
        return finding_fail(staged->found, run == 0 ? REQUIRE_RESULTS : REQUIRE_RESUBMITTING,
                            "that is tensor %u after submit %u", output->tensor, run + 1);
    }
    ty_operand_copy(output, expected, output, actual);
    return true;
}

static bool judge(stage *staged, uint32_t run) {
    const ty_case *tried = staged->tried;
    void *tensors[TY_CASE_TENSORS];
    for (uint32_t i = 0; i < tried->tensor_count; i++) {
        tensors[i] = stage_locate(staged, i, run, false);
    }
    if (!download(staged, 0) || !download(staged, 1 + run) ||
        !finding_call(staged->found, REQUIRE_RESULTS, "the reference",
                      ty_case_reference(tried, run, tensors, &staged->error), &staged->error)) {
        return false;
    }
    for (uint32_t index = 0; index < tried->node_count; index++) {
        const ty_node *node = &tried->nodes[index].node;
        for (uint32_t i = 0; i < node->output_count; i++) {
            const ty_operand *output = ty_node_output(node, i);
            if (!staged->tensors[output->tensor].unspecified &&
                !judge_output(staged, run, output)) {
                return false;
            }
        }
    }
    for (uint32_t i = 0; i < staged->tensor_count; i++) {
        if (staged->tensors[i].unspecified) {
            memcpy(stage_locate(staged, i, run, false), stage_locate(staged, i, run, true),
                   staged->tensors[i].entry.bytes);
        }
    }
    return unchanged(staged, 0, run, REQUIRE_BOUNDS) &&
           unchanged(staged, 1 + run, run, REQUIRE_BOUNDS);
}

static bool replace_stream(stage *staged) {
    subject *tested = staged->tested;
    tested->api->stream_release(tested->device, tested->stream);
    tested->tickets = 0;
    return stream_call(staged, "stream_create",
                       tested->api->stream_create(tested->device, &tested->stream, &staged->error));
}

/* Gives a stream a download that must be dropped. The failure may show at either call. */
static bool drops_work(stage *staged, ty_stream *stream, const char *which) {
    const ty_device_api *api = staged->tested->api;
    const stage_buffer *buffer = &staged->buffers[0];
    ty_copy copy = {sizeof copy, TY_COPY_TO_HOST, buffer->found, {buffer->buffer, 0}, 1};
    uint64_t ticket = 0;
    buffer->found[0] = (uint8_t)~buffer->image[0];
    ty_status status = api->copy(stream, &copy, &ticket, &staged->error);
    if (status == TY_OK) {
        status = api->stream_sync(stream, ticket, TY_FOREVER, &staged->error);
    }
    if (status == TY_OK || buffer->found[0] == buffer->image[0]) {
        return finding_fail(staged->found, REQUIRE_STREAMS,
                            "stream_sync reported that a submission failed, and then a copy on %s "
                            "%s; it must be dropped, and fail too",
                            which, status == TY_OK ? "succeeded" : "ran");
    }
    return true;
}

/* A failure that was found late sticks to its stream, and to one that waits for it. */
static bool failure_sticks(stage *staged, uint64_t ticket) {
    const subject *tested = staged->tested;
    ty_stream *other = NULL;
    bool sticks = drops_work(staged, tested->stream, "the same stream");
    if (sticks && tested->description.max_streams != 1 &&
        tested->api->stream_create(tested->device, &other, &staged->error) == TY_OK) {
        sticks = tested->api->stream_wait(other, tested->stream, ticket, &staged->error) != TY_OK ||
                 drops_work(staged, other, "a stream that waits for it");
        tested->api->stream_release(tested->device, other);
    }
    return sticks;
}

static bool run_once(stage *staged, uint32_t run) {
    uint64_t uploaded = 0;
    uint64_t ticket = 0;
    if (run > 0) {
        stage_fill(staged, run);
    }
    if (!transfer(staged, 0, TY_COPY_TO_DEVICE, &uploaded) ||
        !transfer(staged, 1 + run, TY_COPY_TO_DEVICE, &uploaded)) {
        return false;
    }
    ty_status status = submit(staged, run, &ticket);
    bool submitted = status == TY_OK;
    if (submitted && !is_next_ticket(staged, "submit", ticket)) {
        return false;
    }
    if (submitted) {
        status = await(staged, ticket);
    } else if (staged->tried->may_fail) {
        ty_error kept = staged->error;
        (void)await(staged, uploaded);
        staged->error = kept;
    }
    if (staged->tried->may_fail && status == TY_INVALID_ARGUMENT) {
        bool sticks = !submitted || failure_sticks(staged, ticket);
        return replace_stream(staged) && sticks;
    }
    return stream_call(staged, submitted ? "stream_sync" : "submit", status) && judge(staged, run);
}

/* For cases with no state, since the two runs share the fixed buffer. */
static bool run_pipelined(stage *staged) {
    uint64_t ticket = 0;
    stage_fill(staged, 1);
    for (uint32_t run = 0; run < staged->runs; run++) {
        if (!transfer(staged, 1 + run, TY_COPY_TO_DEVICE, &ticket)) {
            return false;
        }
    }
    /* The larger extent goes first: a run that wrongly took the next one's scalars could otherwise
       hide that between its extent and its bound. */
    uint32_t first = staged->tried->scalars[1][0] > staged->tried->scalars[0][0];
    for (uint32_t turn = 0; turn < 2; turn++) {
        if (!stream_call(staged, "submit", submit(staged, first ^ turn, &ticket)) ||
            !is_next_ticket(staged, "submit", ticket)) {
            return false;
        }
    }
    return judge(staged, 0) && judge(staged, 1);
}

static bool perform(stage *staged, trial_style style, uint32_t *out_run) {
    uint64_t ticket = 0;
    if (!stage_set_up(staged, style.longer_structs) ||
        !transfer(staged, 0, TY_COPY_TO_DEVICE, &ticket) ||
        !stream_call(staged, "stream_sync", await(staged, ticket)) ||
        !stage_prepare(staged, style.longer_structs) ||
        (style.retiring && !stage_prepare(staged, style.longer_structs)) || !download(staged, 0) ||
        !unchanged(staged, 0, 0, REQUIRE_PREPARING)) {
        return false;
    }
    if (style.pipelined) {
        return run_pipelined(staged);
    }
    for (*out_run = 0; *out_run < staged->runs; ++*out_run) {
        if (!run_once(staged, *out_run)) {
            return false;
        }
    }
    return true;
}

bool trial_run(subject *tested, const ty_case *tried, trial_style style, finding *found) {
    stage *staged = calloc(1, sizeof *staged);
    if (staged == NULL) {
        return finding_unsupported(found, "the host has no memory for this case");
    }
    ty_op_work work = ty_op_measure(&tried->nodes[0].node);
    bool again = style.pipelined || tried->scalar_count > 0 || tried->node_count > 1 ||
                 work.flops + 8 * (work.bytes + (double)ty_case_tensor_bytes(&tried->tensors[0])) <
                     second_run_work;
    staged->tested = tested;
    staged->tried = tried;
    staged->found = found;
    staged->runs = again ? TY_CASE_RUNS : 1;
    uint32_t run = 0;
    bool passed = perform(staged, style, &run);
    if (found->verdict == FAILED) {
        ty_case_describe(tried, run, &found->note);
    }
    if (!tested->spoiled) {
        stage_tear_down(staged);
        free(staged);
    }
    return passed;
}
