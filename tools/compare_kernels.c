/* Compare every kernel of the processor's best instruction set with the portable one, in both
 * float types. It needs no Python, so it can be cross-compiled and run under emulation.
 *
 * Each table is given the same random operands, and all its results are recorded. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../pool/pool.h"
#include "kernels.h"

enum { CASES = 300, MAX_SIZE = 70, MAX_ENTRIES = 6, PADDING = 16, TOLERANCE_IN_EPSILONS = 100 };
enum { N_KERNELS = (sizeof(Kernels) - offsetof(Kernels, gather)) / sizeof(void (*)(void)) };

typedef struct {
    size_t length;
    struct {
        int kernel, line;
        double value;
    } results[1 << 20];
} Results;

static const Kernels *k;
static Results *recorded;
static _Alignas(64) char pool[1 << 24];
static size_t pool_used;
static const char *names[N_KERNELS];
static int last_kernel, last_line;

#define CALL(name, ...)                                                                      \
    (last_kernel = (offsetof(Kernels, name) - offsetof(Kernels, gather)) / sizeof k->gather, \
     names[last_kernel] = #name, last_line = __LINE__, k->name(__VA_ARGS__))

static char *at(Matrix m, ptrdiff_t i, ptrdiff_t j)
{
    return m.data + i * m.row_step + j * m.column_step;
}

static double get(Matrix m, ptrdiff_t i, ptrdiff_t j)
{
    return k->itemsize == 4 ? *(float *)at(m, i, j) : *(double *)at(m, i, j);
}

static void set(Matrix m, ptrdiff_t i, ptrdiff_t j, double x)
{
    if (k->itemsize == 4)
        *(float *)at(m, i, j) = (float)x;
    else
        *(double *)at(m, i, j) = x;
}

static void record(double value)
{
    if (recorded->length == sizeof recorded->results / sizeof *recorded->results)
        abort();
    recorded->results[recorded->length].kernel = last_kernel;
    recorded->results[recorded->length].line = last_line;
    recorded->results[recorded->length++].value = value;
}

static void record_all(Matrix m)
{
    for (ptrdiff_t i = 0; i < m.rows; i++)
        for (ptrdiff_t j = 0; j < m.columns; j++)
            record(get(m, i, j));
}

static void *zeros(ptrdiff_t bytes)
{
    char *memory = pool + pool_used;
    pool_used += (size_t)(bytes + 63) / 64 * 64;
    if (pool_used > sizeof pool)
        abort();
    return memset(memory, 0, (size_t)bytes);
}

static int random_below(int limit) { return (int)(lrand48() % limit); }
static ptrdiff_t padded(ptrdiff_t count) { return (count + PADDING - 1) / PADDING * PADDING; }

/* Uniform between `low` and `high`, and padded with zeros both ways. */
static Matrix uniform(ptrdiff_t rows, ptrdiff_t columns, int row_major, double low, double high)
{
    const ptrdiff_t size = k->itemsize;
    const Matrix m = {zeros(padded(rows) * padded(columns) * size), rows, columns,
                      row_major ? padded(columns) * size : size,
                      row_major ? size : padded(rows) * size};
    for (ptrdiff_t i = 0; i < rows; i++)
        for (ptrdiff_t j = 0; j < columns; j++)
            set(m, i, j, low + (high - low) * drand48());
    return m;
}

static Matrix matrix(ptrdiff_t rows, ptrdiff_t columns, int row_major)
{
    return uniform(rows, columns, row_major, -1, 1);
}

static Matrix like(Matrix m) { return matrix(m.rows, m.columns, m.column_step == k->itemsize); }

static Source real_source(Matrix m)
{
    return (Source){.values = m, .storage = k->itemsize == 4 ? FLOAT32 : FLOAT64};
}

static Source sparse_source(int rows, int columns)
{
    int32_t *indptr = zeros(4 * (rows + 1)), *indices = zeros(4 * rows * MAX_ENTRIES);
    for (int i = 0; i < rows; i++)
        indptr[i + 1] = indptr[i] + random_below(MAX_ENTRIES);
    for (int n = 0; n < indptr[rows]; n++)
        indices[n] = random_below(columns);
    Source source = real_source(matrix(1, indptr[rows] + 1, 1));
    source.values.rows = rows, source.values.columns = columns;
    source.indptr = indptr, source.indices = indices;
    return source;
}

static Source maybe_standardized(Source source)
{
    double *shift = zeros(8 * MAX_SIZE), *factor = zeros(8 * MAX_SIZE);
    for (int j = 0; j < MAX_SIZE; j++)
        shift[j] = drand48() - 0.5, factor[j] = drand48();
    if (random_below(2))
        source.shift = shift, source.factor = factor;
    return source;
}

static Selection shuffled(int rows)
{
    ptrdiff_t *order = zeros(rows * (ptrdiff_t)sizeof *order);
    for (int i = 0; i < rows; i++)
        order[i] = random_below(rows);
    return (Selection){order, 0, rows};
}

static void try_rows(int rows, int columns)
{
    static const int sizes[] = {4, 8, 2, 1, 2, 4, 8, 1, 2, 4, 8};
    const Selection selection = shuffled(rows);
    const Storage storage = random_below(UINT64 + 1);
    const int size = sizes[storage];
    char *data = zeros(rows * columns * size);
    /* Without this bit of every byte, no float's exponent is all ones. */
    for (int i = 0; i < rows * columns * size; i++)
        data[i] = (char)(random_below(256) & ~0x40);
    const Source source = maybe_standardized(
        (Source){.values = {data, rows, columns, columns * size, size}, .storage = storage});
    const Matrix out = matrix(rows, columns, 1);
    CALL(gather, &source, &selection, &out), record_all(out);

    const Matrix row_weights = matrix(rows, 1, 0);
    set(row_weights, random_below(rows), 0, 0);
    CALL(zero_unweighted_rows, row_weights.data, &out), record_all(out);

    record(CALL(all_finite, &out));
    const int i = random_below(rows), j = random_below(columns);
    set(out, i, j, random_below(2) ? NAN : -INFINITY);
    record(CALL(all_finite, &out));
    record(CALL(total, matrix(1, columns, 1).data, columns));
}

static void try_layer(int rows, int fan_in, int fan_out, int row_major)
{
    const Matrix inputs = matrix(rows, fan_in, 1), weights = matrix(fan_in, fan_out, row_major);
    const Matrix errors = matrix(rows, fan_out, row_major), bias = matrix(1, fan_out, 1);
    const Matrix out = like(errors), gradient = like(weights), sums = like(bias);
    const Matrix errors_below = like(inputs), slopes = like(inputs);
    const int relu = row_major && random_below(2);
    const WriteMode write_mode = random_below(STREAM + 1);
    const Epilogue epilogue = random_below(ADD_TO_OUT + 1);
    void *panel = zeros(padded(fan_out) * PANEL_VECTORS * PADDING * k->itemsize);
    if (epilogue != ADD_TO_OUT && random_below(2))
        panel = NULL;

    CALL(forward, &inputs, &weights, random_below(2) ? bias.data : NULL, &out, relu),
        record_all(out);
    CALL(backward, &errors, &weights, &errors_below, epilogue, slopes.data, panel);
    record_all(errors_below);
    CALL(gradient, &inputs, &errors, &gradient, write_mode), record_all(gradient);
    CALL(bias_gradient, &errors, sums.data, write_mode), record_all(sums);

    const Matrix row = matrix(1, fan_out, row_major);
    CALL(forward_row, inputs.data, &weights, bias.data, &row, relu), record_all(row);
    const Matrix row_below = matrix(1, fan_in, 1);
    CALL(backward_row, &row, &weights, &row_below, epilogue % ADD_TO_OUT, slopes.data),
        record_all(row_below);

    const Source source = maybe_standardized(sparse_source(rows, fan_in));
    const Selection selection = shuffled(rows);
    CALL(expand, &source, &selection, &inputs), record_all(inputs);
    CALL(sparse_forward, &source, &selection, &weights, bias.data, &out, relu), record_all(out);
    CALL(sparse_gradient, &source, &selection, NULL, &errors, &gradient, 0, write_mode, NULL);
    record_all(gradient);

    Matrix first_input = inputs, products = matrix(1, fan_in * fan_out + PADDING, 1);
    first_input.rows = 1, products.columns -= PADDING;
    CALL(outer_products, &first_input, &errors, &products), record_all(products);
}

static void try_activation(int rows, int columns, Activation activation)
{
    const double reach = random_below(2) ? 3 : 1000;
    Matrix units = uniform(rows, columns, 1, -reach, reach);
    const Matrix slopes = like(units), tangents = like(units), slope_tangents = like(units);
    CALL(activate, activation, &units, slopes.data), record_all(units), record_all(slopes);
    CALL(dropout, 0.3, (uint64_t)lrand48(), &units, slopes.data), record_all(units),
        record_all(slopes);

    units = uniform(rows, columns, 1, -3, 3);
    CALL(activate_jvp, activation, &units, slopes.data, tangents.data, slope_tangents.data);
    record_all(units), record_all(slopes), record_all(tangents), record_all(slope_tangents);
    CALL(slopes_jvp, &units, slopes.data, tangents.data, slope_tangents.data);
    record_all(units), record_all(tangents);
    const Matrix before = like(units), after = like(units), derivatives = like(units);
    const Matrix secants = matrix(1 + random_below(rows), columns, 1);
    CALL(secants, &before, after.data, derivatives.data, random_below(rows), &secants);
    record_all(secants);

    /* Processors differ in whether a maximum or a minimum passes on a NaN. */
    set(units, 0, 0, NAN);
    CALL(activate, activation, &units, NULL), record(isnan(get(units, 0, 0)) != 0);
}

static void try_outputs(int rows, int columns, LossKind kind)
{
    double parameters[MAX_SIZE + 1];
    columns += kind == GAUSSIAN && columns % 2;
    for (int j = 0; j < columns; j++)
        parameters[j] = kind == TWEEDIE ? 1.5 : drand48();
    const Loss loss = {kind, parameters, random_below(2) ? 0.1 : 0};
    const Matrix logits = uniform(rows, columns, 0, -3, 3), out = like(logits);
    const Matrix tangents = like(logits), losses = matrix(rows, 1, 0);
    Targets targets = {uniform(rows, columns, 0, 0, 1), NULL, NULL};
    if (random_below(2))
        targets.row_weights = uniform(rows, 1, 0, 0, 2).data;
    if (random_below(2) && LOSS_RECORDS[kind].output != SOFTMAX_OUTPUT)
        targets.target_weights = like(logits).data;
    else if (random_below(2) && LOSS_RECORDS[kind].output == SOFTMAX_OUTPUT)
        targets.values.columns = 1;
    for (int i = 0; i < rows && targets.values.columns < columns; i++)
        set(targets.values, i, 0, random_below(columns));
    CALL(loss_and_errors, &loss, &logits, &targets, &out, losses.data), record_all(out),
        record_all(losses);
    CALL(errors_jvp, &loss, &logits, &targets, &tangents, &out), record_all(out);
    CALL(curvature_root, &loss, &logits, &targets, random_below(columns), &out), record_all(out);

    for (Output output = 0; (int)output < N_OUTPUTS; output++) {
        const OutputKind answer = random_below(DECISIONS + 1);
        const Matrix answers = uniform(rows, answer == BOTH_CLASSES ? 2 : columns, 0, -30, 30);
        Matrix given = answers;
        given.columns -= answer == BOTH_CLASSES;
        CALL(apply_output, output, answer, &given), record_all(answers);
    }
}

static void try_lookups(int rows, int units, Rule rule)
{
    /* Two direct features, three bins and two categories of four, in a table of 17 rows. */
    static const Segment segments[] = {
        {BINS, 0, 3, 2}, {DIRECT, 3, 2, 0}, {CATEGORY, 5, 4, 6}, {LAZY_CATEGORY, 9, 4, 11}};
    static const ptrdiff_t first_rows[] = {2, 6, 11};
    uint16_t *indices = zeros(rows * 6);
    float *fractions = zeros(rows * 4);
    double *shift = zeros(13 * 8), *factor = zeros(13 * 8);
    for (int i = 0; i < 3 * rows; i++)
        indices[i] = (uint16_t)random_below(i % 3 ? 5 : 3), fractions[i / 3] = (float)drand48();
    for (int j = 0; j < 13; j++)
        shift[j] = j < 9 ? drand48() : 0, factor[j] = drand48();
    const Lookup lookup = {segments, first_rows, indices, fractions, shift, factor, 4, 1, 3, 2, 17};
    const LookupTable table = {uniform(17, units, 1, 0, 0), uniform(17, units, 1, 0, 0), zeros(17), 0};
    Matrix weights[3];
    for (int i = 0; i < 3; i++)
        weights[i] = uniform(13, units, 1, i == 2 ? 0.5 : -1, 1);
    const Step step = {rule, 0.1, 0.9, 0.99, 1e-8, 0.1, 0.01, 0.999, 0.1,
                       weights[1].data - weights[0].data, 0, 1, OVERWRITE, 0};
    const Selection selection = shuffled(rows);
    const Matrix out = matrix(rows, units, 1), errors = matrix(rows, units, 1);

    CALL(fill_table, &lookup, &weights[0], &table), record_all(table.values);
    CALL(lookup_forward, &lookup, &selection, &table, &out, random_below(2)), record_all(out);
    CALL(lookup_gradient, &lookup, &selection, &errors, &table), record_all(table.gradient);
    record(CALL(lookup_update, &step, &lookup, &weights[0], &table));
    record_all(weights[0]), record_all(weights[1]), record_all(table.values);
}

static void try_updates(int fan_in, int fan_out, int row_major, Rule rule)
{
    /* The weights and their two state vectors, and then the gradients of two chunks. Whichever two
     * follow the rule's state may also serve as the bounds. */
    Matrix weights[5], biases[5];
    for (int i = 0; i < 5; i++) {
        weights[i] = uniform(fan_in, fan_out, row_major, i == 2 ? 0.5 : -1, 1);
        biases[i] = uniform(1, fan_out, 1, i == 2 ? 0.5 : -1, 1);
    }
    const ptrdiff_t apart = weights[1].data - weights[0].data;
    const Step step = {rule, 0.1, 0.9, 0.99, 1e-8, 0.5, 0.01, 0.999, 0.1,
                       apart, 3 * apart, 2, random_below(2) ? STREAM : OVERWRITE, random_below(2)};
    record(CALL(update, &step, weights[0].data, padded(fan_in) * padded(fan_out), random_below(2)));
    for (int i = 0; i < 3; i++)
        record_all(weights[i]);
    if (rule == KEEP_GRADIENT) {
        const Matrix units = matrix(fan_in, fan_out, 1), unit_errors = matrix(fan_in, fan_out, 1);
        CALL(tie_pairs, &units, &unit_errors, random_below(fan_out / 2 + 1));
        record_all(units), record_all(unit_errors);
        return;
    }
    const Matrix inputs = matrix(1, fan_in, 1), errors = matrix(1, fan_out, row_major);
    record(CALL(update_from_row, &step, &weights[0], biases[0].data, &inputs, &errors));
    for (int i = 0; i < 3; i++)
        record_all(weights[i]), record_all(biases[i]);

    TouchedRows touched = {zeros(fan_in), zeros(fan_in * (ptrdiff_t)sizeof(ptrdiff_t)), 0};
    for (int i = 0; i < fan_in; i += 1 + random_below(2))
        touched.rows[touched.count++] = i;
    record(CALL(update_touched_rows, &step, &weights[0], &touched));
    for (int i = 0; i < 4; i++)
        record_all(weights[i]);
}

static void try_linear_algebra(int size)
{
    const Matrix s = matrix(1, size, 1), v = like(s), x = like(s), out = like(s);
    const Matrix H = matrix(1, padded(size) * (padded(size) + TRIANGLE_BLOCK) / 2, 1);
    record(CALL(dot, s.data, v.data, size));
    record(CALL(largest_magnitude, s.data, size));
    CALL(axpy, 0.3, s.data, x.data, size), record_all(x);
    CALL(update_and_multiply, H.data, 1.1, s.data, v.data, x.data, out.data, size);
    record_all(H), record_all(out);
}

static void record_unit(const ThresholdUnit *unit, Matrix vectors)
{
    record_all(vectors), record(unit->squares), record(unit->l1_norm), record(unit->scale);
}

static void try_perceptron(int rows, int columns, int count)
{
    const Source source = random_below(2) ? sparse_source(rows, columns)
                                   : real_source(matrix(rows, columns, random_below(2)));
    const Selection selection = shuffled(rows);
    Row row;
    CALL(read_row, &source, &selection, matrix(1, columns, 1).data, &row);
    record((double)row.begin), record((double)row.end);
    if (row.values)
        record_all((Matrix){(char *)row.values, 1, columns, 0, k->itemsize});

    ThresholdUnit **units = zeros(count * (ptrdiff_t)sizeof *units);
    Matrix vectors = {0};
    for (int n = count - 1; n >= 0; n--) {
        vectors = matrix(3, columns, 1);
        units[n] = zeros(sizeof(ThresholdUnit));
        *units[n] = (ThresholdUnit){.weights = vectors.data, .l1_applied = at(vectors, 1, 0),
                             .weight_sum = at(vectors, 2, 0), .scale = 0.7, .bias = drand48(),
                             .penalized = 1, .l1_total = 0.4, .pending_sum = 2};
    }
    CALL(score_row, &row, units, count);
    for (int n = 0; n < count; n++)
        record(units[n]->score);
    CALL(add_row, &row, units[0], 0.3), record_unit(units[0], vectors);
    CALL(truncate_weights, &row, units[0]), record_unit(units[0], vectors);
    CALL(reset_scale, units[0], columns), record_unit(units[0], vectors);
}

static void run_kernels(const Kernels *table, int seed, Results *into)
{
    k = table, recorded = into, recorded->length = pool_used = 0;
    srand48(seed);
    const int limit = seed % 7 < 3 ? 9 : MAX_SIZE;
    const int rows = 1 + random_below(limit), fan_in = 1 + random_below(limit),
              fan_out = 1 + random_below(limit);
    try_rows(rows, fan_in);
    try_activation(rows, fan_out, seed % N_ACTIVATIONS);
    try_outputs(rows, fan_out, seed % N_LOSSES);
    for (int row_major = 0; row_major < 2; row_major++) {
        try_layer(rows, fan_in, fan_out, row_major);
        try_updates(fan_in, fan_out, row_major, seed % N_RULES);
    }
    try_lookups(rows, fan_out, seed % N_RULES);
    try_linear_algebra(fan_in);
    try_perceptron(rows, fan_in, 1 + random_below(12));
}

/* Return the number of kernels that differ, or were never called. */
static int compare(const Kernels *tested, const Kernels *portable)
{
    static Results actual, expected;
    const double epsilon = tested->itemsize == 4 ? FLT_EPSILON : DBL_EPSILON;
    long compared[N_KERNELS] = {0}, wrong[N_KERNELS] = {0};
    double worst = 0;
    for (int seed = 0; seed < CASES; seed++) {
        run_kernels(tested, seed, &actual);
        run_kernels(portable, seed, &expected);
        if (actual.length != expected.length)
            abort();
        for (size_t i = 0; i < actual.length; i++) {
            const int kernel = actual.results[i].kernel;
            const double a = actual.results[i].value, b = expected.results[i].value;
            const double error = fabs(a - b) / (1 + fabs(b)) / epsilon;
            compared[kernel]++, worst = fmax(worst, error);
            if (!(error <= TOLERANCE_IN_EPSILONS) && !wrong[kernel]++)
                printf("%s (line %d, seed %d) gives %.17g instead of %.17g\n", names[kernel],
                       actual.results[i].line, seed, a, b);
        }
    }
    int failures = 0;
    for (int kernel = 0; kernel < N_KERNELS; kernel++) {
        if (!compared[kernel])
            printf("Function %d of the table was never compared.\n", kernel + 1);
        failures += wrong[kernel] || !compared[kernel];
    }
    printf("float%d: %d of %d kernels agree; the largest difference is %.1f epsilons\n",
           8 * (int)tested->itemsize, N_KERNELS - failures, N_KERNELS, worst);
    return failures;
}

static int keeps_denormals(void)
{
    volatile double least = DBL_MIN, half = least / 2;
    return half != 0;
}

int main(int argc, char **argv)
{
    InstructionSet sets[MAX_INSTRUCTION_SETS];
    const InstructionSet *portable = &sets[fastnn_instruction_sets(sets) - 1];
    if (argc != 2 || strcmp(argv[1], sets[0].name)) {
        printf("The argument must name this processor's best set, which is %s.\n", sets[0].name);
        return EXIT_FAILURE;
    }
    const unsigned long mode = fastnn_flush_denormals();
    const int flushed = !keeps_denormals();
    int failures = compare(sets[0].float32, portable->float32);
    failures += compare(sets[0].float64, portable->float64);
    fastnn_restore_float_mode(mode);
    if (!flushed || !keeps_denormals())
        puts("The float mode was not set, or not restored."), failures++;
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
