/* The contract between the Cython loops and the C kernels.
 *
 * The kernels are written once (body.h) and compiled for each instruction set and float
 * type into a table of functions. "Real" below is the table's float type. No kernel
 * allocates, starts a thread or calls Python.
 *
 * Workspace matrices are "padded": their contiguous dimension can be read and written up
 * to the next multiple of `lanes`. Along a dimension of units the padding holds zeros, and
 * the kernels keep it so. Along a dimension of data rows it holds anything.
 *
 * The bits of a result never depend on which other rows were in the same call. That is
 * what lets threads divide the work without changing the answer. Only the sign of a zero, or
 * whether zero times an infinity makes a NaN, can: see skipping.h.
 */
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
    double smoothing;         /* the share of a label that is spread evenly over the classes */
} Loss;

/* What some rows' logits are compared with. `values` is column-major, with a column for each
 * logit; a softmax may have one column of class numbers instead. An output's term of the loss is
 * multiplied by its row's weight, and by its share. A share of zero hides even an overflow. */
typedef struct {
    Matrix values;
    const void *row_weights; /* or NULL */
    const char *shares;      /* laid out like `values`, or NULL; never for a softmax */
} Targets;

/* What a forward pass hands back. BOTH_CLASSES turns the one logistic output p into
 * (1 - p, p). DECISIONS is the first arg-max of a softmax, or p > 1/2 for each logistic. */
typedef enum { LOGITS, OUTPUTS, BOTH_CLASSES, DECISIONS } Answer;

/* How errors pass back through a layer's activation: unchanged, where `gate` is positive
 * (ReLU, with the units as the gate), or multiplied by `gate` (the slopes). PLUS adds `gate`
 * to them instead. */
typedef enum { OPEN, WHERE_POSITIVE, TIMES_SLOPE, PLUS } Gating;

/* How a result is written. STREAM overwrites past the caches, for another core to read: to
 * write a line that a distant core has cached can take ten times as long as to fetch it. */
typedef enum { OVERWRITE, ACCUMULATE, STREAM } Writing;

/* One step of an update rule. The gradient is scale * (sum of the parts + penalty * w).
 * The parts, and the two moments, lie at fixed byte offsets from the weights. Before the step
 * the weights are multiplied by `shrink`. Biases get neither that nor the penalty.
 * After it, `cut` is for `sparsify`. */
typedef struct {
    Rule rule;
    double rate, first_decay, second_decay, epsilon, scale, penalty, shrink, cut;
    ptrdiff_t first_moment, second_moment, gradient, part_step, parts;
    Writing writing; /* of the weights: OVERWRITE or STREAM */
} Step;

/* The rows of a weight matrix that a batch of sparse inputs has reached, each listed once. */
typedef struct {
    unsigned char *is_listed;
    ptrdiff_t *rows, count;
} Visits;

/* One row of a source: the entries from `begin` to `end`. A dense row has padded reals as its
 * `values`, and `upcoming` is a row to prefetch. A sparse row has no `values`. */
typedef struct {
    const Source *source;
    const char *values, *upcoming;
    ptrdiff_t begin, end;
} Row;

/* A threshold unit, whose weights are w = scale * weights, so that shrinking them all is O(1).
 * Its vectors are padded reals, and those that it does not need are NULL. */
typedef struct {
    void *weights;
    double scale, bias, score;
    int penalized;             /* whether to keep the norms */
    double squares, absolutes; /* the norms of `weights` */
    double due;                /* the L1 penalty so far, and how much each w has moved for it */
    void *paid;
    double dwell;              /* the sum of w over the rows so far is total + dwell * weights */
    void *total, *pocket;
    double kept_bias;          /* the bias that goes with `total` or `pocket` */
} Neuron;

/* `backward` transposes the weights through a panel of this many vectors per output. */
enum { PANEL_VECTORS = 4 };

typedef struct {
    ptrdiff_t itemsize, lanes;

    /* Copy out->rows dense rows into `out`, converting to real. `out` needs no padding. */
    void (*gather)(const Source *source, const Selection *selection, const Matrix *out);
    /* Whether a real matrix with contiguous rows is free of NaN and infinity. */
    int (*all_finite)(const Matrix *values);
    /* The sum of `count` reals, which are padded. */
    double (*total)(const void *values, ptrdiff_t count);

    /* out = inputs . weights + bias, through ReLU if `rectify`; without a bias the product
     * is added to `out`. The weights and `out` are both row-major or both column-major.
     * Row-major weights need no zero padding, only readable memory there; the padding of
     * `out` is then undefined. */
    void (*forward)(const Matrix *inputs, const Matrix *weights, const void *bias,
                    const Matrix *out, int rectify);
    /* out = gate(errors . weights'), with `gate` laid out like `out`. Row-major weights
     * have zero rows up to a multiple of `lanes`, and are transposed through `panel`; a
     * NULL panel selects dot products, which are faster for a handful of rows but cannot
     * do PLUS. */
    void (*backward)(const Matrix *errors, const Matrix *weights, const Matrix *out,
                     Gating gating, const void *gate, void *panel);
    /* out = inputs' . errors. `errors` and `out` are both row-major or both column-major. */
    void (*gradient)(const Matrix *inputs, const Matrix *errors, const Matrix *out,
                     Writing writing);
    /* out = the column sums of `errors`. */
    void (*bias_gradient)(const Matrix *errors, void *out, Writing writing);

    /* `gather` for sparse rows, into a row-major `out`. */
    void (*expand)(const Source *source, const Selection *selection, const Matrix *out);
    /* `forward` for sparse rows, which need a bias if they have a shift. */
    void (*sparse_forward)(const Source *source, const Selection *selection,
                           const Matrix *weights, const void *bias, const Matrix *out,
                           int rectify);
    /* `gradient` for sparse rows; `out` covers the features from `first_feature` on. Rows
     * of weight zero are not read. `row_weights` and `visits` may be NULL. */
    void (*sparse_gradient)(const Source *source, const Selection *selection,
                            const void *row_weights, const Matrix *errors, const Matrix *out,
                            ptrdiff_t first_feature, Writing writing, Visits *visits);

    /* Apply an activation in place. `slopes` is laid out like `units`, or NULL. */
    void (*activate)(Activation activation, const Matrix *units, void *slopes);
    /* Zero each unit and its slope with this probability, and scale up the rest. The choice
     * depends only on the unit and on key + its row. */
    void (*drop)(double probability, uint64_t key, const Matrix *units, void *slopes);
    /* Turn column-major logits into the answer, in place, from the first column on. */
    void (*answer)(Output output, Answer answer, const Matrix *logits);
    /* Write each row's weighted loss, and its derivatives by the logits as `errors`. Both
     * matrices are column-major. */
    void (*measure)(const Loss *loss, const Matrix *logits, const Targets *targets,
                    const Matrix *errors, void *row_losses);

    /* `activate`, also turning `rates` from R{a} into R{h(a)} and writing R{h'(a)}. R{x} is
     * the rate at which x changes along a direction in weight space. All are laid out alike. */
    void (*activate_along)(Activation activation, const Matrix *units, void *slopes,
                           void *rates, void *slope_rates);
    /* Multiply the errors by the slopes, and apply the product rule to their `rates`. */
    void (*gate_along)(const Matrix *errors, const void *slopes, void *rates,
                       const void *slope_rates);
    /* The rates of `measure`'s errors, from those of the logits. */
    void (*measure_along)(const Loss *loss, const Matrix *logits, const Targets *targets,
                          const Matrix *rates, const Matrix *out);
    /* For each row, one column of a matrix L such that L L' is the second derivative of the
     * row's weighted loss by its logits; where that can be negative, its Gauss-Newton part. */
    void (*curvature_root)(const Loss *loss, const Matrix *logits, const Targets *targets,
                           ptrdiff_t column, const Matrix *out);
    /* Start each row of `out` with the outer product of those of `inputs` and `errors`,
     * unpadded. Up to a vector beyond that is overwritten. */
    void (*outer_products)(const Matrix *inputs, const Matrix *errors, const Matrix *out);

    /* Step `count` weights, a multiple of `lanes`. Return their former sum of squares if
     * there is a penalty, else 0.
     * KEEP_GRADIENT leaves them alone and stores the gradient as the first moment. */
    double (*update)(const Step *step, void *weights, ptrdiff_t count, int are_biases);
    /* `update` for the visited rows alone. It leaves their gradient zero, and forgets them. */
    double (*update_visited)(const Step *step, const Matrix *weights, Visits *visits);
    /* Move weights towards zero by `cut`, but not past it: the proximal step of an L1 penalty. */
    void (*sparsify)(void *weights, ptrdiff_t count, double cut);

    /* `forward` for one row, with a bias. */
    void (*forward_row)(const void *inputs, const Matrix *weights, const void *bias,
                        const Matrix *out, int rectify);
    /* `backward` for one row, without PLUS. */
    void (*backward_row)(const Matrix *errors, const Matrix *weights, const Matrix *out,
                         Gating gating, const void *gate);
    /* `gradient` and `update` of a whole layer for one row. Returns what `update` does. */
    double (*learn_row)(const Step *step, const Matrix *weights, void *bias, const Matrix *inputs,
                        const Matrix *errors);

    /* Find the first selected row. `buffer` has padded room for it, should it need a copy. */
    void (*read_row)(const Source *source, const Selection *selection, void *buffer, Row *row);
    /* score = w . row + bias, for each unit. Its bits do not depend on the other units. */
    void (*score_row)(const Row *row, Neuron *const *units, ptrdiff_t count);
    /* w += step * row. */
    void (*add_row)(const Row *row, Neuron *unit, double step);
    /* The cumulative L1 penalty (Tsuruoka et al., 2009), on the row's stored columns. */
    void (*truncate_weights)(const Row *row, Neuron *unit);
    /* Make the scale 1 and the dwell 0 without changing w or its sum, for `count` weights. */
    void (*settle)(Neuron *unit, ptrdiff_t count);
} Kernels;

typedef struct {
    const char *name;
    const Kernels *float32, *float64;
} InstructionSet;

/* Fill `sets` with those that this CPU and OS support, best first, and count them. */
enum { MAX_INSTRUCTION_SETS = 3 };
int fastnn_instruction_sets(InstructionSet *sets);

/* A layer's three products with bfloat16 operands and float32 sums. They can serve beside a float32
 * table with at least as many lanes. The left operand and `out` are row-major float32.
 *
 * The right operand is a rounded copy, in strips of 2 * lanes columns. That is also the grain of
 * its rows and columns: both are padded to it, and only there may the copy be divided. Its
 * `row_step` is 4 * lanes, and its `column_step` is twice its padded rows. */
typedef struct {
    ptrdiff_t lanes;
    /* Write a rounded copy, with its padding. */
    void (*round)(const Matrix *values, const Matrix *copy);
    /* These are like those of `Kernels`, with a bias, and without PLUS or streaming. */
    void (*forward)(const Matrix *inputs, const Matrix *weights, const void *bias,
                    const Matrix *out, int rectify);
    void (*backward)(const Matrix *errors, const Matrix *transposed_weights, const Matrix *out,
                     Gating gating, const void *gate);
    void (*gradient)(const Matrix *inputs, const Matrix *errors, const Matrix *out,
                     Writing writing);
} Bfloat16;

typedef struct {
    const char *name;
    const Bfloat16 *products;
    int pays; /* whether it is faster than float32 on this CPU */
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
