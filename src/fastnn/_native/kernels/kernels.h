/* The contract between the Cython loops and the C kernels.
 *
 * The kernels are written once (body.h), and compiled into a table of functions for each
 * instruction set and float type. "Real" below is the table's float type, and `lanes` is the
 * number of reals in a SIMD vector. No kernel allocates, starts a thread or calls Python.
 *
 * Workspace matrices are padded: their contiguous dimension can be read and written up to the
 * next multiple of `lanes`. Where that dimension counts units, the padding holds zeros, and the
 * kernels keep it so. Where it counts rows of data, the padding may hold anything.
 *
 * The bits of a row's result never depend on which other rows were in the same call, so threads
 * can divide the rows without changing the result. The two exceptions are the sign of a zero,
 * and whether zero times infinity makes a NaN: see skipping.h. */
#ifndef FASTNN_KERNELS_H
#define FASTNN_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "catalogue.h"

/* A strided view, with steps in bytes. One of the two steps is the size of an element. */
typedef struct {
    char *data;
    ptrdiff_t rows, columns, row_step, column_step;
} Matrix;

typedef enum {
    FLOAT32, FLOAT64, FLOAT16, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
} Storage;

/* The user's data, read in place. Dense rows may have any steps and alignment. Sparse rows
 * are CSR: `values.data` holds the stored entries, which are FLOAT32 or FLOAT64 and may be
 * unsorted or repeated. The caller has checked the indices. With a `shift`, the value x in
 * column j is read as (x - shift[j]) * factor[j]; so are the zeros of sparse rows. */
typedef struct {
    Matrix values;
    Storage storage;
    const void *indptr, *indices; /* NULL when dense */
    int wide_indices;             /* 64 bits rather than 32 */
    const double *shift, *factor; /* both or neither */
} Source;

/* How a lookup layer's consecutive features get their values. DIRECT ones are columns of a source.
 * BINS are the piecewise-linear encoding of one number, and a CATEGORY is one-hot. A step updates
 * only those weights of a LAZY_CATEGORY that its batch has touched, and their shift must be zero. */
typedef enum { DIRECT, BINS, CATEGORY, LAZY_CATEGORY } SegmentKind;

/* `count` features from `feature` on, and the first of their rows in the table. */
typedef struct {
    ptrdiff_t kind, feature, count, row;
} Segment;

/* Examples for a lookup layer. Each has an index for each segment of bins and then for each
 * category, and a fraction for each segment of bins. The index `count` is a category that has no
 * feature. The caller has checked the indices. Feature j is read as (x - shift[j]) * factor[j]. */
typedef struct {
    const Segment *segments;
    const ptrdiff_t *first_rows; /* the table's row for each column of indices, where that is 0 */
    const uint16_t *indices;
    const float *fractions;
    const double *shift, *factor;
    ptrdiff_t n_segments, n_binned, n_indices, n_direct, n_table_rows;
} Lookup;

/* The table that a lookup layer derives from its weights. It has a row for each direct feature,
 * `count` + 1 rows for each other segment, and a last row that every example adds. */
typedef struct {
    Matrix values, gradient;
    unsigned char *is_touched; /* for each row */
    int has_gradient;          /* whether `gradient` is other than zeros */
} LookupTable;

/* Rows order[first], order[first + 1], ..., or first, first + 1, ... without an order.
 * Kernels may look ahead as far as `end` in order to prefetch. */
typedef struct {
    const ptrdiff_t *order;
    ptrdiff_t first, end;
} Selection;

/* An error function of the logits, and so of one kind of output. */
typedef struct {
    LossKind kind;
    const double *parameters; /* for each output: Huber's threshold, a quantile, or a power */
    double smoothing;         /* label smoothing, from 0 to 1 */
} Loss;

/* The targets of some rows. `values` is column-major, with a column for each logit, or for a
 * softmax perhaps one column of class numbers. An output's term of the loss is multiplied by its
 * row's weight and by its target weight. A target weight of zero masks the term, even if that
 * overflows. */
typedef struct {
    Matrix values;
    const void *row_weights; /* or NULL */
    const char *target_weights;      /* laid out like `values`, or NULL; never for a softmax */
} Targets;

/* What a forward pass returns. BOTH_CLASSES turns a single logistic output p into (1 - p, p).
 * DECISIONS is the first arg-max of a softmax, or p > 1/2 for each logistic output. */
typedef enum { LOGITS, OUTPUTS, BOTH_CLASSES, DECISIONS } OutputKind;

/* What the backward product does with its sums before it stores them. RELU_MASK keeps those where
 * `slopes` is positive, so a ReLU layer can pass its units for its slopes. */
typedef enum { NO_EPILOGUE, RELU_MASK, TIMES_SLOPES, ADD_TO_OUT } Epilogue;

/* STREAM overwrites with non-temporal stores. It is for results that another core will read,
 * because writing a cache line that a distant core holds can take ten times as long as reading
 * it. */
typedef enum { OVERWRITE, ACCUMULATE, STREAM } WriteMode;

/* One step of an update rule. The gradient is scale * (the sum of the chunks' gradients +
 * penalty * w). Before the step, the weights are multiplied by `shrink`. Biases are neither
 * penalised nor shrunk.
 *
 * The rule's state vectors follow the weights, `vector_step` bytes apart. If `is_bounded`, the
 * next two vectors are the lower and the upper bounds, to which the new weights are clipped. The
 * chunks' gradients are the same distance apart, and the first is `gradient` bytes after the
 * weights. */
typedef struct {
    Rule rule;
    double rate, first_decay, second_decay, epsilon, scale, penalty, shrink;
    double l1_threshold; /* how far the lasso moves a lookup layer's weights towards zero */
    ptrdiff_t vector_step, gradient, n_gradients;
    WriteMode write_mode; /* how the weights are written: OVERWRITE or STREAM */
    int is_bounded;
} Step;

enum { N_BOUNDS = 2 };

/* The rows of a weight matrix that a batch of sparse inputs has touched, each listed once. */
typedef struct {
    unsigned char *is_listed;
    ptrdiff_t *rows, count;
} TouchedRows;

/* One row of a source. A sparse row has no `values`, and is the source's entries from `begin` to
 * `end`. A dense row has `end` padded reals as its `values`, and `upcoming` is a later row to
 * prefetch. */
typedef struct {
    const Source *source;
    const char *values, *upcoming;
    ptrdiff_t begin, end;
} Row;

/* A perceptron's unit. Its true weights are w = scale * weights, so that L2 decay costs O(1).
 * Its vectors are padded reals, and those that it does not need are NULL. */
typedef struct {
    void *weights;
    double scale, bias, score;
    int penalized;           /* whether the norms are kept up to date */
    double squares, l1_norm; /* the squared L2 norm and the L1 norm of `weights` */

    /* The cumulative L1 penalty (Tsuruoka et al., 2009): how far any weight could have been
     * moved by it so far, and how far each has been. */
    double l1_total;
    void *l1_applied;

    /* For averaging, the sum of w over the rows so far is weight_sum + pending_sum * weights. */
    double pending_sum;
    void *weight_sum;

    void *pocket;
    double kept_bias; /* the bias that goes with `weight_sum` or `pocket` */
} ThresholdUnit;

/* `backward` transposes the weights through a panel of this many vectors per output. */
enum { PANEL_VECTORS = 4 };

/* A symmetric matrix is stored as its lower triangle, row after row, with whole square blocks of
 * this size on the diagonal. So row i has i + 1 reals, rounded up to a multiple of this. */
enum { TRIANGLE_BLOCK = 16 };

typedef struct {
    ptrdiff_t itemsize, lanes;

    /* Copy out->rows dense rows into `out`, converting to real. `out` needs no padding. */
    void (*gather)(const Source *source, const Selection *selection, const Matrix *out);
    /* Zero the rows whose weight is zero, and their padding, because zero times an overflow
     * would be NaN. */
    void (*zero_unweighted_rows)(const void *row_weights, const Matrix *values);
    /* Whether a real matrix with contiguous rows is free of NaN and infinity. */
    int (*all_finite)(const Matrix *values);
    /* The sum of `count` reals, which are padded. */
    double (*total)(const void *values, ptrdiff_t count);

    /* out = inputs . weights + bias, followed by ReLU if `relu` is set. Without a bias, the
     * product is added to `out`. The weights and `out` are both row-major or both column-major.
     * Row-major weights need only readable memory as their padding, but unless that holds zeros,
     * the padding of `out` is undefined. */
    void (*forward)(const Matrix *inputs, const Matrix *weights, const void *bias,
                    const Matrix *out, int relu);
    /* out = epilogue(errors . weights'), with `slopes` laid out like `out`. Row-major weights
     * have zero rows up to a multiple of `lanes`, and are transposed through `panel`. A NULL
     * panel selects dot products, which are faster for a few rows but cannot do ADD_TO_OUT. */
    void (*backward)(const Matrix *errors, const Matrix *weights, const Matrix *out,
                     Epilogue epilogue, const void *slopes, void *panel);
    /* out = inputs' . errors. `errors` and `out` are both row-major or both column-major. */
    void (*gradient)(const Matrix *inputs, const Matrix *errors, const Matrix *out,
                     WriteMode write_mode);
    /* out = the column sums of `errors`. */
    void (*bias_gradient)(const Matrix *errors, void *out, WriteMode write_mode);

    /* `gather` for sparse rows, into a row-major `out`. */
    void (*expand)(const Source *source, const Selection *selection, const Matrix *out);
    /* `forward` for sparse rows, which need a bias if they have a shift. */
    void (*sparse_forward)(const Source *source, const Selection *selection,
                           const Matrix *weights, const void *bias, const Matrix *out,
                           int relu);
    /* `gradient` for sparse rows; `out` covers the features from `first_feature` on. Rows
     * of weight zero are not read. `row_weights` and `touched` may be NULL. */
    void (*sparse_gradient)(const Source *source, const Selection *selection,
                            const void *row_weights, const Matrix *errors, const Matrix *out,
                            ptrdiff_t first_feature, WriteMode write_mode, TouchedRows *touched);

    /* Apply an activation in place. `slopes` is laid out like `units`, or NULL. */
    void (*activate)(Activation activation, const Matrix *units, void *slopes);
    /* Write (h(a) - h(b)) / (a - b), or h'(a) where that would be mostly rounding error. Here a is
     * one row of the pre-activations, and b is each of their last out->rows rows. `units` and
     * `slopes` are laid out like them. The padding of `out` gets that of the slopes. */
    void (*secants)(const Matrix *preactivations, const void *units, const void *slopes,
                    ptrdiff_t row, const Matrix *out);
    /* Zero each unit and its slope with this probability, and scale up the rest. The choice
     * depends only on the unit and on key + its row. */
    void (*dropout)(double probability, uint64_t key, const Matrix *units, void *slopes);
    /* Apply the output function to column-major logits, in place. The result starts at the first
     * column. */
    void (*apply_output)(Output output, OutputKind apply_output, const Matrix *logits);
    /* Write each row's weighted loss, and its derivatives by the logits as `errors`. Both
     * matrices are column-major. */
    void (*loss_and_errors)(const Loss *loss, const Matrix *logits, const Targets *targets,
                            const Matrix *errors, void *row_losses);

    /* The next three kernels are Jacobian-vector products. The tangent R{x} is the rate at which
     * x changes along a direction in weight space. This one does what `activate` does, turns
     * `tangents` from R{a} into R{h(a)}, and writes R{h'(a)}. All four are laid out alike. */
    void (*activate_jvp)(Activation activation, const Matrix *units, void *slopes, void *tangents,
                         void *slope_tangents);
    /* Multiply the errors by the slopes, and apply the product rule to their `tangents`. */
    void (*slopes_jvp)(const Matrix *errors, const void *slopes, void *tangents,
                       const void *slope_tangents);
    /* Write the tangents of the output errors, given those of the logits. */
    void (*errors_jvp)(const Loss *loss, const Matrix *logits, const Targets *targets,
                       const Matrix *tangents, const Matrix *out);
    /* For each row, one column of a matrix L such that L L' is the second derivative of the
     * row's weighted loss by its logits; where that can be negative, its Gauss-Newton part. */
    void (*curvature_root)(const Loss *loss, const Matrix *logits, const Targets *targets,
                           ptrdiff_t column, const Matrix *out);
    /* Start each row of `out` with the outer product of those of `inputs` and `errors`,
     * unpadded. Up to a vector beyond that is overwritten. */
    void (*outer_products)(const Matrix *inputs, const Matrix *errors, const Matrix *out);

    /* Update `count` weights, a multiple of `lanes`. Return their former sum of squares if there
     * is a penalty, and otherwise 0. KEEP_GRADIENT leaves the weights as they are, and stores
     * the gradient in the first state vector. */
    double (*update)(const Step *step, void *weights, ptrdiff_t count, int are_biases);
    /* `update` for the touched rows alone. It zeroes their gradient, and empties the list. */
    double (*update_touched_rows)(const Step *step, const Matrix *weights, TouchedRows *touched);
    /* The first 2 * n_pairs units of a layer form pairs, with equal incoming weights and opposite
     * outgoing ones. Give both of a pair their mean error, and half of their difference as their
     * values. That projects the gradient onto the directions which keep the weights tied. */
    void (*tie_pairs)(const Matrix *units, const Matrix *errors, ptrdiff_t n_pairs);

    /* Add the table's rows for some examples to `out`, followed by ReLU if `relu` is set. This
     * leaves out the direct features. */
    void (*lookup_forward)(const Lookup *lookup, const Selection *selection,
                           const LookupTable *table, const Matrix *out, int relu);
    /* Add the errors to the gradient of the same rows. */
    void (*lookup_gradient)(const Lookup *lookup, const Selection *selection, const Matrix *errors,
                            const LookupTable *table);
    /* `update` from the table's gradient, which it zeroes, followed by `fill_table`. */
    double (*lookup_update)(const Step *step, const Lookup *lookup, const Matrix *weights,
                            const LookupTable *table);
    /* Derive the table from row-major weights. The rows that no feature owns must be zeros. */
    void (*fill_table)(const Lookup *lookup, const Matrix *weights, const LookupTable *table);

    /* The next four take vectors that are padded with zeros to a multiple of TRIANGLE_BLOCK. */
    double (*dot)(const void *a, const void *b, ptrdiff_t count);
    /* y += a x. */
    void (*axpy)(double a, const void *x, void *y, ptrdiff_t count);
    /* The largest absolute value among `count` finite reals. */
    double (*largest_magnitude)(const void *values, ptrdiff_t count);
    /* H = scale H + s v' + v s', and then out = H x, in one pass over the triangle of H. */
    void (*update_and_multiply)(void *H, double scale, const void *s, const void *v, const void *x,
                                void *out, ptrdiff_t size);

    /* `forward` for one row, with a bias. */
    void (*forward_row)(const void *inputs, const Matrix *weights, const void *bias,
                        const Matrix *out, int relu);
    /* `backward` for one row, without ADD_TO_OUT. */
    void (*backward_row)(const Matrix *errors, const Matrix *weights, const Matrix *out,
                         Epilogue epilogue, const void *slopes);
    /* `gradient` and `update` of a whole layer for one row. Returns what `update` does. */
    double (*update_from_row)(const Step *step, const Matrix *weights, void *bias,
                              const Matrix *inputs, const Matrix *errors);

    /* Find the first selected row. `buffer` has padded room for it, should it need a copy. */
    void (*read_row)(const Source *source, const Selection *selection, void *buffer, Row *row);
    /* score = w . row + bias, for each unit. Its bits do not depend on the other units. */
    void (*score_row)(const Row *row, ThresholdUnit *const *units, ptrdiff_t count);
    /* w += step * row. */
    void (*add_row)(const Row *row, ThresholdUnit *unit, double step);
    /* The cumulative L1 penalty (Tsuruoka et al., 2009), on the row's stored columns. */
    void (*truncate_weights)(const Row *row, ThresholdUnit *unit);
    /* Make `scale` 1 and `pending_sum` 0, without changing w or its sum over the rows. */
    void (*reset_scale)(ThresholdUnit *unit, ptrdiff_t count);
} Kernels;

typedef struct {
    const char *name;
    const Kernels *float32, *float64;
} InstructionSet;

/* Fill `sets` with those that this CPU and OS support, best first, and count them. */
enum { MAX_INSTRUCTION_SETS = 3 };
int fastnn_instruction_sets(InstructionSet *sets);

/* A layer's three products with bfloat16 operands and float32 sums. They can be used with any
 * float32 table that has at least as many lanes. The left operand and `out` are row-major
 * float32.
 *
 * The right operand is a packed bfloat16 copy, in strips of 2 * lanes columns. Its rows and
 * columns are both padded to a multiple of 2 * lanes, and it may be divided only at such
 * multiples. Its `row_step` is 4 * lanes, and its `column_step` is twice its padded rows. */
typedef struct {
    ptrdiff_t lanes;
    /* Write a rounded copy, with its padding. */
    void (*round)(const Matrix *values, const Matrix *copy);
    /* These are like those of `Kernels`, but need a bias, and cannot do ADD_TO_OUT or STREAM. */
    void (*forward)(const Matrix *inputs, const Matrix *weights, const void *bias,
                    const Matrix *out, int relu);
    void (*backward)(const Matrix *errors, const Matrix *transposed_weights, const Matrix *out,
                     Epilogue epilogue, const void *slopes);
    void (*gradient)(const Matrix *inputs, const Matrix *errors, const Matrix *out,
                     WriteMode write_mode);
} Bfloat16;

typedef struct {
    const char *name;
    const Bfloat16 *products;
    int is_faster; /* whether it is faster than float32 on this CPU */
} Bfloat16Path;

/* Fill `paths` with those that this CPU and OS support, fastest first, and count them. This asks
 * Linux for AMX, after which the process's signal stacks must have room for the tiles. */
enum { MAX_BFLOAT16_PATHS = 3 };
int fastnn_bfloat16_paths(Bfloat16Path *paths);

/* These intrinsics came with gcc 10 and clang 9, and those of AMX with gcc 11 and clang 12. */
#if defined(__x86_64__) && __has_include(<avx512bf16intrin.h>)
#define HAS_AVX512_BF16_PATH 1
#else
#define HAS_AVX512_BF16_PATH 0
#endif

#if defined(__x86_64__) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define HAS_AMX_PATH 1
#else
#define HAS_AMX_PATH 0
#endif

#endif
