// The host of a compiled program, in place of executable.py and vm/interpreter.py.
//
// The driver, the kernels and the threads' loops are the generated code that any run uses. The checks
// of shapes and the numbers in messages are instructions too (standalone.py). What is left for
// this file is memory, locks and starting threads.
//
// The user chooses the prefix of the public names, so no other name here may end as one of those does.
#include "linux.h"

#include <stdarg.h>
#include <strings.h>

#pragma GCC visibility push(default)
#include "public.h"  // the header that users get
#pragma GCC visibility pop

// Statuses that no user sees.
#define PAUSED (-1)
#define PACKAGE_NEXT_PLAN (-2)  // the inputs' sizes need another

typedef int64_t word;
typedef word routine(word *);

// What a side exit asks for. In a text, a slot's number between two SHOWs stands for its value.
enum { RESUME, GROW, GROW_KEEPING, FAIL };
#define SHOW '\1'
typedef struct { int32_t position, resume, kind, buffer, count, status, text; } Exit;

// These hold the numbers of slots. Each list ends with an entry of zeros.
typedef struct { word slot; routine *address; } Routine;
typedef struct { word slot, offset; } Weight;
typedef struct { word slot, offset, bytes; } Variable;
typedef struct { word pointer, shape; } Input;
typedef struct { word pointer, item_bytes, is_own, taken, shape[PACKAGE_MAX_RANK]; } Output;

// The program of one plan, for one CPU level.
typedef struct {
    const char *cpu;
    int level;
    routine *driver, *fork_join, *worker;
    word start, run_number, slot_count, exit_count;
    const word *words, *first_values, *buffers;
    const Routine *routines;
    const Weight *weights;
    const Variable *variables;
    const Input *inputs;
    const Output *outputs;
    const Exit *exits;
} Program;

// The constants that Python shares with this file, `texts`, the declared tensors and `programs`.
#include "tables.h"

#define COUNT(array) (sizeof array / sizeof *array)

// The memory of one call. A buffer is two neighbouring slots: an address and a capacity.
typedef struct Frame {
    struct Frame *next;
    package_model *model;
    const Program *program;
    word buffer_bytes, run_number, has_variables;
    double deadline;
    _Alignas(ALIGNMENT) word slots[];
} Frame;

struct package_model {
    const Program *program;  // the first of PLAN_COUNT
    const char *weights;
    Frame *idle_frames[PLAN_COUNT];
    word cores, runs, forks;
    os_lock variables_lock;
    void *variables[];
};

// All models of the library share these. The lock also guards each model's idle frames.
static os_lock shared_lock;
static _Alignas(RECORD * sizeof(word)) word pool[MAX_THREADS][RECORD];
static os_lock wakeups[MAX_THREADS];
static word pool_threads, forks;

static package_status fail(package_error *error, package_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (error) vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}

static package_status out_of_memory(package_error *error) {
    return fail(error, PACKAGE_RUN_FAILED, "Out of memory.");
}

// Threads

static void lock_shared(void) { os_acquire(&shared_lock); }
static void unlock_shared(void) { os_release(&shared_lock); }

// A forked child has none of its parent's threads, and starts its own as needed.
static void reset_pool(void) {
    memset(pool, 0, sizeof pool);
    pool[0][RELEASE] = (word)os_release;
    pool_threads = 1;
    forks++;
    os_init_lock(&shared_lock, 1);
}

__attribute__((constructor)) static void start_library(void) {
    reset_pool();
    os_around_fork(lock_shared, unlock_shared, reset_pool);
}

// Where the system refuses a thread, the others do its share.
static void grow_pool(const Program *program, word threads) {
    while (pool_threads < threads) {
        word *record = pool[pool_threads];
        void *workspace = os_allocate(ALIGNMENT, WORKSPACE_BYTES);
        os_init_lock(&wakeups[pool_threads], 0);
        record[WORKER_WORKSPACE] = (word)workspace;
        record[LOCK] = (word)&wakeups[pool_threads];
        record[ACQUIRE] = (word)os_acquire;
        if (!workspace || !os_start_thread(program->worker, record)) {
            free(workspace);
            return;
        }
        __atomic_store_n(&pool[0][WORKER_COUNT], pool_threads++, __ATOMIC_SEQ_CST);
    }
}

// Frames

static Frame *new_frame(package_model *model, const Program *program) {
    Frame *frame = os_allocate(ALIGNMENT, sizeof(Frame) + program->slot_count * sizeof(word));
    if (!frame) return NULL;
    *frame = (Frame){.model = model, .program = program};
    word *slots = memcpy(frame->slots, program->first_values, program->slot_count * sizeof(word));
    slots[PROGRAM] = (word)program->words;
    slots[FORK_JOIN] = (word)program->fork_join;
    slots[POOL] = (word)pool;
    if (program->run_number) slots[program->run_number] = (word)&frame->run_number;
    for (const Routine *x = program->routines; x->slot; x++) slots[x->slot] = (word)x->address;
    for (const Weight *x = program->weights; x->slot; x++)
        slots[x->slot] = (word)(model->weights + x->offset);
    for (word i = 0; i < VARIABLE_COUNT; i++)
        slots[program->variables[i].slot] = (word)model->variables[i];
    return frame;
}

// Takes a buffer's memory away from the frame.
static void *detach(Frame *frame, word buffer) {
    void *memory = (void *)frame->slots[buffer];
    frame->buffer_bytes -= frame->slots[buffer + 1];
    frame->slots[buffer] = frame->slots[buffer + 1] = 0;
    return memory;
}

static int grow(Frame *frame, word buffer, word count, int keep) {
    word old_bytes = frame->slots[buffer + 1], bytes = old_bytes * 3 / 2;
    bytes = bytes > count ? bytes : count;
    void *old = detach(frame, buffer);
    if (!keep) free(old), old = NULL;
    void *memory = os_allocate(ALIGNMENT, bytes);
    if (memory && old) memcpy(memory, old, old_bytes);
    free(old);
    if (!memory) return 0;
    frame->slots[buffer] = (word)memory;
    frame->slots[buffer + 1] = bytes;
    frame->buffer_bytes += bytes;
    return 1;
}

static void release_variables(Frame *frame) {
    if (frame->has_variables) os_release(&frame->model->variables_lock);
    frame->has_variables = 0;
}

// Ends a run that is paused or has failed. No later call meets its state.
EXPORTED void package_abandon(Frame *frame) {
    if (!frame) return;
    release_variables(frame);
    for (const word *x = frame->program->buffers; *x; x++) free(detach(frame, *x));
    free(frame);
}

static void keep_frame(Frame *frame) {
    release_variables(frame);
    if (frame->buffer_bytes > MAX_KEPT_BYTES) return package_abandon(frame);
    Frame **idle = &frame->model->idle_frames[frame->program - frame->model->program];
    lock_shared();
    frame->next = *idle;
    *idle = frame;
    unlock_shared();
}

// Runs

static package_status require_fit(const package_info *info, const package_tensor *x,
                                  package_error *error) {
    const char *problem = x->dtype != info->dtype ? "has another dtype" : NULL;
    if (!problem && x->rank != info->rank) problem = "has another rank";
    int is_empty = 0;
    for (word axis = 0; !problem && axis < x->rank; axis++) {
        is_empty |= x->shape[axis] == 0;
        if (x->shape[axis] < 0) problem = "has a negative size";
    }
    if (!problem && !x->data && !is_empty) problem = "has no data";
    if (!problem) return PACKAGE_OK;
    return fail(error, PACKAGE_BAD_INPUT, "%s, but %s.", input_demands[info - input_infos], problem);
}

static package_status begin(package_model *model, word plan, const package_tensor *inputs,
                            const package_options *options, package_error *error, Frame **result) {
    if (options->threads < 0 || !(options->timeout >= 0))
        return fail(error, PACKAGE_BAD_OPTION, "The threads and the timeout cannot be negative.");
    for (word i = 0; i < PACKAGE_INPUT_COUNT; i++)
        if (require_fit(&input_infos[i], &inputs[i], error)) return PACKAGE_BAD_INPUT;
    const Program *program = model->program + plan;
    word threads = options->threads ? options->threads : model->cores;
    threads = threads < MAX_THREADS ? threads : MAX_THREADS;

    lock_shared();
    grow_pool(program, threads);
    if (model->forks != forks) os_init_lock(&model->variables_lock, 1);  // its holder is gone
    model->forks = forks;
    Frame *frame = model->idle_frames[plan];
    if (frame) model->idle_frames[plan] = frame->next;
    unlock_shared();
    if (!frame && !(frame = new_frame(model, program))) return out_of_memory(error);

    for (word i = 0; i < PACKAGE_INPUT_COUNT; i++) {
        const Input *x = &program->inputs[i];
        frame->slots[x->pointer] = (word)inputs[i].data;
        memcpy(&frame->slots[x->shape], inputs[i].shape, inputs[i].rank * sizeof(word));
    }
    frame->slots[POSITION] = program->start;
    frame->slots[THREADS] = threads;
    frame->deadline = options->timeout ? os_seconds() + options->timeout : 0;
    *result = frame;
    return PACKAGE_OK;
}

static package_status report(const word *slots, const Exit *exit, package_error *error) {
    if (!error) return exit->status;
    char *end = error->message, *limit = end + sizeof error->message - 24;
    for (char *text = (char *)texts + exit->text; *text && end < limit; text++) {
        if (*text == SHOW) end += sprintf(end, "%lld", (long long)slots[strtol(text + 1, &text, 10)]);
        else *end++ = *text;
    }
    *end = 0;
    return exit->status;
}

static int by_position(const void *position, const void *exit) {
    return *(const word *)position - ((const Exit *)exit)->position;
}

// Calls the driver and serves its side exits, until it finishes or a slice of time is spent.
static int drive(Frame *frame, const package_options *options, package_error *error) {
    const Program *program = frame->program;
    word *slots = frame->slots, slice = LONGEST_SLICE;
    if (frame->deadline) {
        double cycles = (frame->deadline - os_seconds()) * CYCLES_PER_SECOND;
        if (cycles < 0)
            return fail(error, PACKAGE_TIMED_OUT, "The run was ended after its timeout of %g s.",
                        options->timeout);
        slice = cycles > LONGEST_SLICE ? slice : cycles < SHORTEST_SLICE ? SHORTEST_SLICE : cycles;
    }
    if (VARIABLE_COUNT && !frame->has_variables &&
        !(frame->has_variables = os_acquire_soon(&frame->model->variables_lock)))
        return PAUSED;
    slots[BUDGET] = slots[SLICE] = slice;
    for (word position; (position = program->driver(slots)) != FINISHED;) {
        slots[POSITION] = position;
        if (slots[NEXT_TASK]) return PAUSED;
        const Exit *exit =
            bsearch(&position, program->exits, program->exit_count, sizeof(Exit), by_position);
        slots[POSITION] = exit->resume;
        if (exit->kind == RESUME) return PAUSED;
        if (exit->kind == FAIL ||
            !grow(frame, exit->buffer, slots[exit->count], exit->kind == GROW_KEEPING))
            return report(slots, exit, error);
    }
    return PACKAGE_OK;
}

static package_status collect(Frame *frame, package_tensor *outputs, package_error *error) {
    const word *slots = frame->slots;
    for (word i = 0; i < PACKAGE_OUTPUT_COUNT; i++) {
        const Output *source = &frame->program->outputs[i];
        package_tensor *x = &outputs[i];
        x->dtype = output_infos[i].dtype;
        x->rank = output_infos[i].rank;
        word bytes = source->item_bytes;
        for (word axis = 0; axis < x->rank; axis++)
            bytes *= x->shape[axis] = slots[source->shape[axis]];
        if (source->taken && !*(const char *)slots[source->taken]) continue;
        if (source->is_own && bytes >= HANDED_OVER_BYTES && 2 * bytes > slots[source->pointer + 1]) {
            x->data = detach(frame, source->pointer);
        } else if ((x->data = malloc(bytes + !bytes))) {
            memcpy(x->data, (const void *)slots[source->pointer], bytes);
        } else {
            while (i--) free(outputs[i].data), outputs[i].data = NULL;
            return out_of_memory(error);
        }
    }
    return PACKAGE_OK;
}

// Starts a run, or goes on with the one in `paused`. It gives PAUSED now and then, so that Python
// can see Ctrl-C.
EXPORTED int package_advance(package_model *model, const package_tensor *inputs,
                             package_tensor *outputs, const package_options *options,
                             package_error *error, Frame **paused) {
    for (word i = 0; i < PACKAGE_OUTPUT_COUNT; i++) outputs[i].data = NULL;
    int status = PACKAGE_OK;
    if (!*paused && !(status = begin(model, 0, inputs, options, error, paused)))
        (*paused)->run_number = __atomic_fetch_add(&model->runs, 1, __ATOMIC_RELAXED);
    while (!status && (status = drive(*paused, options, error)) == PACKAGE_NEXT_PLAN) {
        word plan = (*paused)->program - model->program + 1, run_number = (*paused)->run_number;
        keep_frame(*paused);
        *paused = NULL;
        status = begin(model, plan, inputs, options, error, paused);
        if (!status) (*paused)->run_number = run_number;
    }
    if (status == PAUSED) return status;
    if (status == PACKAGE_OK) status = collect(*paused, outputs, error);
    if (status == PACKAGE_OK) keep_frame(*paused);
    else package_abandon(*paused);
    *paused = NULL;
    return status;
}

package_status package_run(package_model *model, const package_tensor *inputs,
                           package_tensor *outputs, const package_options *options,
                           package_error *error) {
    static const package_options defaults;
    Frame *paused = NULL;
    int status;
    do status = package_advance(model, inputs, outputs, options ? options : &defaults, error, &paused);
    while (status == PAUSED);
    return status;
}

void package_free(void *data) { free(data); }

// Models

EXPORTED const char package_build[] = BUILD;

const package_info *package_input(int index) {
    return index >= 0 && index < PACKAGE_INPUT_COUNT ? &input_infos[index] : NULL;
}

const package_info *package_output(int index) {
    return index >= 0 && index < PACKAGE_OUTPUT_COUNT ? &output_infos[index] : NULL;
}

const char *package_cpu(const package_model *model) { return model->program->cpu; }

// The best program that this CPU runs, with the instruction set capped by HEADRACE_ISA.
static package_status choose(const Program **chosen, package_error *error) {
    const char *cap = getenv("HEADRACE_ISA");
    int level = os_cpu_level(), own_level = level;
    for (size_t i = 0; cap && i < COUNT(isa_caps); i++)
        if (!strcasecmp(cap, isa_caps[i].name) && isa_caps[i].level < level)
            level = isa_caps[i].level;
    for (*chosen = programs; *chosen < programs + COUNT(programs); ++*chosen)
        if ((*chosen)->level <= level) return PACKAGE_OK;
    const char *needed = programs[COUNT(programs) - 1].cpu;
    if (level < own_level)
        return fail(error, PACKAGE_WRONG_CPU,
                    "The model was compiled for %s, which HEADRACE_ISA=%s rules out.", needed, cap);
    return fail(error, PACKAGE_WRONG_CPU,
                "This CPU is too old for the model, which was compiled for %s. "
                "Compile it again with --cpu %s.", needed, level_names[level - 1]);
}

static package_status map_weights(const char *path, const char **weights, package_error *error) {
    const char *advice = "Copy the folder that `headrace compile` wrote again, as a whole.";
    word bytes = os_map(path, WEIGHTS_BYTES, weights);
    if (bytes < 0)
        return fail(error, PACKAGE_BAD_WEIGHTS, "Cannot read '%s': %s. %s", path, strerror(errno),
                    advice);
    if (bytes != WEIGHTS_BYTES)
        return fail(error, PACKAGE_BAD_WEIGHTS,
                    "'%s' has %lld bytes in place of %lld, so it is cut off or from another build. %s",
                    path, (long long)bytes, (long long)WEIGHTS_BYTES, advice);
    // The mark stands last, so a copy that has its length but not yet its contents lacks it too.
    if (memcmp(*weights + bytes - strlen(BUILD), BUILD, strlen(BUILD)))
        return fail(error, PACKAGE_BAD_WEIGHTS, "'%s' is from another build than the library. %s",
                    path, advice);
    return PACKAGE_OK;
}

package_status package_open(const char *weights, package_model **result, package_error *error) {
    char beside[PATH_MAX];
    if (!weights) os_beside_library(WEIGHTS_NAME, beside);
    *result = NULL;
    package_model *model = calloc(1, sizeof *model + VARIABLE_COUNT * sizeof(void *));
    if (!model) return out_of_memory(error);
    package_status status = choose(&model->program, error);
    if (!status) status = map_weights(weights ? weights : beside, &model->weights, error);
    for (word i = 0; !status && i < VARIABLE_COUNT; i++) {
        const Variable *x = &model->program->variables[i];
        model->variables[i] = os_allocate(ALIGNMENT, x->bytes + 1);
        if (model->variables[i]) memcpy(model->variables[i], model->weights + x->offset, x->bytes);
        else status = out_of_memory(error);
    }
    model->cores = os_cores();
    model->runs = FIRST_RUN;
    if (status) package_close(model);
    else *result = model;
    return status;
}

void package_close(package_model *model) {
    if (!model) return;
    for (word plan = 0; plan < PLAN_COUNT; plan++)
        for (Frame *frame; (frame = model->idle_frames[plan]); package_abandon(frame))
            model->idle_frames[plan] = frame->next;
    for (word i = 0; i < VARIABLE_COUNT; i++) free(model->variables[i]);
    if (model->weights) os_unmap(model->weights, WEIGHTS_BYTES);
    free(model);
}
