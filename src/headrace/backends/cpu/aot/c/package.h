// A compiled model, written by `headrace compile`. It needs only the system's C library.
// example.c shows its use.
#ifndef PACKAGE_H
#define PACKAGE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

$constants

typedef enum {
    PACKAGE_OK,
    PACKAGE_BAD_INPUT,    // an input does not have its declared dtype or shape
    PACKAGE_BAD_SHAPES,   // a node cannot take the sizes that follow from the inputs
    PACKAGE_RUN_FAILED,   // a node cannot take its values, or memory ran out
    PACKAGE_TIMED_OUT,
    PACKAGE_BAD_OPTION,
    PACKAGE_BAD_WEIGHTS,  // the file is missing, cut off, or from another build
    PACKAGE_WRONG_CPU,
} package_status;

typedef enum {
$dtypes
} package_dtype;

// An array in row-major order, without gaps. A bool is one byte, which is 0 or 1.
typedef struct {
    void *data;
    int64_t dtype;  // a package_dtype
    int64_t rank;
    int64_t shape[PACKAGE_MAX_RANK];
} package_tensor;

// What is declared of an input or an output. An open size is -1.
typedef struct {
    const char *name;
    int64_t dtype;
    int64_t rank;
    int64_t shape[PACKAGE_MAX_RANK];
} package_info;

// A field that is zero has its default.
typedef struct {
    int64_t threads;  // by default, one for each core that the process may use
    double timeout;   // in seconds; by default there is none
} package_options;

// Where a function fails, it says why in UTF-8. Each takes NULL in place of this.
typedef struct {
    char message[2048];
} package_error;

// The mapped weights, the present values of the variables, and memory that later runs use again.
typedef struct package_model package_model;

// These give NULL for an index that is out of range.
const package_info *package_input(int index);
const package_info *package_output(int index);

// `weights` is the path of weights.bin, or NULL for the one beside the library.
package_status package_open(const char *weights, package_model **model, package_error *error);

// The CPU level whose code the model runs, such as "x86-64-v3".
const char *package_cpu(const package_model *model);

// Takes PACKAGE_INPUT_COUNT inputs, which it only reads, and fills PACKAGE_OUTPUT_COUNT outputs.
// The data of each output is yours, to give to package_free. It is NULL after a failure, and for
// an output in a branch that was not taken. `options` may be NULL. Many threads may run one model
// at once; if it assigns variables, they take turns.
package_status package_run(package_model *model, const package_tensor *inputs,
                           package_tensor *outputs, const package_options *options,
                           package_error *error);

// Frees an output's data, before or after its model is closed. It takes NULL too.
void package_free(void *data);

// No run of the model may be under way. It takes NULL too.
void package_close(package_model *model);

#ifdef __cplusplus
}
#endif

#endif
