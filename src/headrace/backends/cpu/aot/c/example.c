// Runs the model once, and prints the start of each output.
//
//     cc package/example.c -Lpackage -lpackage -Wl,-rpath,"$$PWD/package" -o example
//     ./example [FILE]...
//
// Each FILE holds the bytes of one input, as NumPy's tofile writes them. The others are zeros.
#include <stdio.h>
#include <stdlib.h>

#include "package.h"

// A size that the model leaves open may be changed here, and from one run to the next.
static package_tensor inputs[PACKAGE_INPUT_COUNT + 1] = {
$inputs
    {0},
};
static const size_t item_bytes[] = {$item_bytes};

static size_t count_of(const package_tensor *x) {
    size_t count = 1;
    for (int axis = 0; axis < x->rank; axis++) count *= x->shape[axis];
    return count;
}

static int read_whole(const char *path, void *data, size_t bytes) {
    FILE *file = fopen(path, "rb");
    int fits = file && fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF;
    if (file) fclose(file);
    if (!fits) fprintf(stderr, "%s must be a file of %zu bytes.\n", path, bytes);
    return fits;
}

static void show(const char *name, const package_tensor *x) {
    printf("%s [", name);
    for (int axis = 0; axis < x->rank; axis++)
        printf("%s%lld", axis ? ", " : "", (long long)x->shape[axis]);
    printf("]:");
    for (size_t i = 0; x->data && i < count_of(x) && i < 10; i++) {
        if (x->dtype == PACKAGE_FLOAT32) printf(" %.9g", ((float *)x->data)[i]);
        if (x->dtype == PACKAGE_FLOAT64) printf(" %.17g", ((double *)x->data)[i]);
        if (x->dtype == PACKAGE_INT8) printf(" %d", ((int8_t *)x->data)[i]);
        if (x->dtype == PACKAGE_INT32) printf(" %d", ((int32_t *)x->data)[i]);
        if (x->dtype == PACKAGE_INT64) printf(" %lld", (long long)((int64_t *)x->data)[i]);
        if (x->dtype == PACKAGE_UINT8 || x->dtype == PACKAGE_BOOL)
            printf(" %d", ((uint8_t *)x->data)[i]);
    }
    printf("\n");
}

int main(int argc, char **argv) {
    for (int i = 0; i < PACKAGE_INPUT_COUNT; i++) {
        size_t bytes = count_of(&inputs[i]) * item_bytes[inputs[i].dtype];
        if (!(inputs[i].data = calloc(bytes + 1, 1))) return 1;
        if (i + 1 < argc && !read_whole(argv[i + 1], inputs[i].data, bytes)) return 1;
    }

    package_model *model;
    package_tensor outputs[PACKAGE_OUTPUT_COUNT];
    package_error error;
    if (package_open(NULL, &model, &error) != PACKAGE_OK ||
        package_run(model, inputs, outputs, NULL, &error) != PACKAGE_OK) {
        fprintf(stderr, "%s\n", error.message);
        package_close(model);
        return 1;
    }
    for (int i = 0; i < PACKAGE_OUTPUT_COUNT; i++) {
        show(package_output(i)->name, &outputs[i]);
        package_free(outputs[i].data);
    }
    package_close(model);
    return 0;
}
