/* The process that loads the plugin and goes through the checks. */
#include "check.h"

#include <stdio.h>
#include <string.h>

/* Shrinking prepares many executables, so only the first few failures get it. */
enum { MOST_SHRUNK = 8 };

typedef struct worker {
    const options *chosen;
    void (*list)(const char *name); /* for a walk that runs nothing */
    uint32_t matched;
    uint32_t number;

    board *shared;
    worker_state *state; /* NULL for a walk that runs nothing */
    uint32_t job;
    subject tested;
    watch watched;
} worker;

static bool matches(const patterns *list, const char *name) {
    for (uint32_t i = 0; i < list->count; i++) {
        const char *pattern = list->items[i];
        if (pattern[0] == '^' ? strstr(name, pattern + 1) == name : strstr(name, pattern) != NULL) {
            return true;
        }
    }
    return false;
}

/* Counts a check, and gives its finding if it is this worker's to do now. */
static finding *begin_check(worker *self, const char *name, bool sampled) {
    const options *chosen = self->chosen;
    if ((chosen->only.count > 0 && !matches(&chosen->only, name)) || matches(&chosen->skip, name) ||
        (sampled && self->matched++ % chosen->every != 0)) {
        return NULL;
    }
    uint32_t number = self->number++;
    if (self->list != NULL) {
        self->list(name);
    }
    /* Contracts go to one worker, since some of them take much of the device's memory. */
    if (self->state == NULL || self->tested.spoiled || number < self->state->next ||
        (sampled ? number % chosen->jobs : 0) != self->job) {
        return NULL;
    }
    finding *found = &self->shared->findings[number];
    (void)snprintf(found->name, sizeof found->name, "%s", name);
    self->state->next = number;
    self->state->checking = true;
    watch_begin(&self->watched, chosen);
    return found;
}

static void end_check(worker *self, finding *found) {
    watch_end(&self->watched, found);
    found->verdict = found->verdict == NOT_RUN ? PASSED : found->verdict;
    self->state->checking = false;
    self->state->next++;
    report_finding(self->chosen, found);
}

/* Makes sure of the device and its stream. */
static bool open_device(subject *tested, finding *found) {
    const ty_hosted *hosted = tested->hosted;
    ty_error error = {0};
    if (!tested->opened) {
        ty_status status = hosted->api.open(hosted->plugin, tested->index, &tested->device, &error);
        tested->opened = finding_call(found, REQUIRE_ACCEPTING, "open", status, &error);
    }
    tested->spoiled = !tested->opened;
    if (tested->opened && tested->stream == NULL) {
        tested->tickets = 0;
        ty_status status = tested->api->stream_create(tested->device, &tested->stream, &error);
        tested->spoiled = !finding_call(found, REQUIRE_STREAMS, "stream_create", status, &error);
    }
    return !tested->spoiled;
}

static void check_contracts(worker *self, const contract *contracts, bool opened) {
    for (const contract *item = contracts; item->name != NULL; item++) {
        finding *found = begin_check(self, item->name, false);
        if (found != NULL) {
            if (!opened || open_device(&self->tested, found)) {
                item->check(&self->tested, found);
            }
            end_check(self, found);
        }
    }
}

static void check_case(void *user, ty_case *tried) {
    worker *self = user;
    finding *found = begin_check(self, tried->name, true);
    if (found == NULL) {
        return;
    }
    if (open_device(&self->tested, found)) {
        trial_run(&self->tested, tried, (trial_style){0}, found);
    }
    if (found->verdict == FAILED && !self->tested.spoiled &&
        __atomic_fetch_add(&self->shared->shrunk, 1, __ATOMIC_RELAXED) < MOST_SHRUNK) {
        trial_shrink(&self->tested, tried, found);
    }
    end_check(self, found);
}

static bool walk(worker *self) {
    check_contracts(self, query_contracts, false);
    check_contracts(self, device_contracts, true);
    return ty_cases_visit(check_case, self);
}

uint32_t checks_list(const options *chosen, void (*visit)(const char *name)) {
    worker self = {.chosen = chosen, .list = visit};
    return walk(&self) ? self.number : 0;
}

static int choose_device(worker *self, finding *found) {
    subject *tested = &self->tested;
    const ty_hosted *hosted = tested->hosted;
    const char *wanted = self->chosen->hosting.device_id;
    for (tested->index = 0; tested->index < hosted->device_count; tested->index++) {
        ty_error error = {0};
        tested->description = (ty_device_description){.struct_size = sizeof tested->description};
        ty_status status =
            hosted->api.describe(hosted->plugin, tested->index, &tested->description, &error);
        if (!finding_call(found, REQUIRE_DESCRIPTION, "describe", status, &error)) {
            return EXIT_FAILED;
        }
        if (wanted == NULL ||
            strncmp(wanted, tested->description.id, sizeof tested->description.id) == 0) {
            return 0;
        }
    }
    if (hosted->device_count == 0) {
        finding_unsupported(found, "the %s plugin has no device", hosted->api.name);
        return EXIT_NO_DEVICE;
    }
    finding_unsupported(found, "the %s plugin has no device \"%s\"; its last is \"%s\"",
                        hosted->api.name, wanted, tested->description.id);
    return EXIT_USAGE;
}

static int refusal_exit(ty_status status, const ty_error *error, finding *found) {
    if (status == TY_NOT_FOUND || status == TY_INVALID_ARGUMENT || status == TY_IO_ERROR) {
        finding_unsupported(found, "%s", error->message);
        return status == TY_NOT_FOUND ? EXIT_NO_DEVICE : EXIT_USAGE;
    }
    finding_fail(found, REQUIRE_ENTRY, "%s", error->message);
    return EXIT_FAILED;
}

void worker_run(const options *chosen, board *shared, uint32_t job) {
    worker self = {.chosen = chosen, .shared = shared, .state = &shared->workers[job], .job = job};
    subject *tested = &self.tested;
    ty_hosted *hosted = NULL;
    ty_error error = {0};
    watch_begin(&self.watched, chosen);
    ty_status status = ty_hosted_load(&chosen->hosting, &hosted, &error);
    watch_end(&self.watched, &self.state->own);
    if (status != TY_OK) {
        self.state->verdict_exit = refusal_exit(status, &error, &self.state->own);
        return;
    }
    tested->hosted = hosted;
    tested->api = &hosted->device_api;
    ty_hosted_extension(hosted, TY_EXTENSION_PACKING, &tested->packing, sizeof tested->packing);
    self.state->verdict_exit = choose_device(&self, &self.state->own);
    if (self.state->verdict_exit == 0) {
        if (job == 0) {
            (void)snprintf(shared->plugin, sizeof shared->plugin, "%s", hosted->api.name);
            shared->description = tested->description;
        }
        self.state->finished = walk(&self) && !tested->spoiled;
    }
    if (tested->spoiled) {
        return;
    }
    watch_begin(&self.watched, chosen);
    if (tested->stream != NULL) {
        tested->api->stream_release(tested->device, tested->stream);
    }
    if (tested->opened) {
        tested->api->close(tested->device);
    }
    ty_hosted_unload(hosted);
    watch_end(&self.watched, &self.state->own);
}
