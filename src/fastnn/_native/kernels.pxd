# The C kernels. kernels/kernels.h holds the contract, and kernels/catalogue.h the records.

cdef extern from "kernels/kernels.h" nogil:
    ctypedef struct Matrix:
        char *data
        Py_ssize_t rows, columns, row_step, column_step

    ctypedef enum Storage:
        FLOAT32, FLOAT64, FLOAT16, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64

    ctypedef struct Source:
        Matrix values
        Storage storage
        const void *indptr
        const void *indices
        bint wide_indices
        const double *shift
        const double *factor

    ctypedef struct Selection:
        const Py_ssize_t *order
        Py_ssize_t first, end

    # Only the constants that the loops treat specially. The others need no declaration here.
    ctypedef enum Activation:
        IDENTITY, RELU

    ctypedef enum Output:
        LOGISTIC_OUTPUT, SOFTMAX_OUTPUT, STEP_OUTPUT, GAUSSIAN_OUTPUT

    ctypedef enum LossKind:
        SQUARED_ERROR

    ctypedef enum Rule:
        KEEP_GRADIENT, ADAM

    ctypedef struct ActivationRecord:
        const char *name

    ctypedef struct OutputRecord:
        const char *name

    ctypedef struct LossRecord:
        const char *name
        Output output

    ctypedef struct RuleRecord:
        const char *name
        int moments

    enum:
        N_ACTIVATIONS, N_OUTPUTS, N_LOSSES, N_RULES

    const ActivationRecord *ACTIVATION_RECORDS
    const OutputRecord *OUTPUT_RECORDS
    const LossRecord *LOSS_RECORDS
    const RuleRecord *RULE_RECORDS

    ctypedef struct Loss:
        LossKind kind
        const double *parameters
        double smoothing

    ctypedef struct Targets:
        Matrix values
        const void *row_weights
        const char *shares

    ctypedef enum Answer:
        LOGITS, OUTPUTS, BOTH_CLASSES, DECISIONS

    ctypedef enum Gating:
        OPEN, WHERE_POSITIVE, TIMES_SLOPE, PLUS

    ctypedef enum Writing:
        OVERWRITE, ACCUMULATE, STREAM

    ctypedef struct Step:
        Rule rule
        double rate, first_decay, second_decay, epsilon, scale, penalty, shrink, cut
        Py_ssize_t first_moment, second_moment, gradient, part_step, parts
        Writing writing

    ctypedef struct Visits:
        unsigned char *is_listed
        Py_ssize_t *rows
        Py_ssize_t count

    ctypedef struct Row:
        pass

    ctypedef struct Neuron:
        void *weights
        void *paid
        void *total
        void *pocket
        double scale, bias, score, squares, absolutes, due, dwell, kept_bias
        bint penalized

    enum:
        PANEL_VECTORS, MAX_INSTRUCTION_SETS, MAX_BFLOAT16_PATHS

    ctypedef struct Kernels:
        Py_ssize_t itemsize, lanes
        void gather(Source *, Selection *, Matrix *) noexcept nogil
        bint all_finite(Matrix *) noexcept nogil
        double total(void *, Py_ssize_t) noexcept nogil
        void forward(Matrix *, Matrix *, const void *, Matrix *, bint) noexcept nogil
        void backward(Matrix *, Matrix *, Matrix *, Gating, void *, void *) noexcept nogil
        void gradient(Matrix *, Matrix *, Matrix *, Writing) noexcept nogil
        void bias_gradient(Matrix *, void *, Writing) noexcept nogil
        void expand(Source *, Selection *, Matrix *) noexcept nogil
        void sparse_forward(
            Source *, Selection *, Matrix *, const void *, Matrix *, bint
        ) noexcept nogil
        void sparse_gradient(
            Source *, Selection *, void *, Matrix *, Matrix *, Py_ssize_t, Writing, Visits *
        ) noexcept nogil
        void activate(Activation, Matrix *, void *) noexcept nogil
        void drop(double, unsigned long long, Matrix *, void *) noexcept nogil
        void answer(Output, Answer, Matrix *) noexcept nogil
        void measure(Loss *, Matrix *, Targets *, Matrix *, void *) noexcept nogil
        void activate_along(Activation, Matrix *, void *, void *, void *) noexcept nogil
        void gate_along(Matrix *, void *, void *, void *) noexcept nogil
        void measure_along(Loss *, Matrix *, Targets *, Matrix *, Matrix *) noexcept nogil
        void curvature_root(Loss *, Matrix *, Targets *, Py_ssize_t, Matrix *) noexcept nogil
        void outer_products(Matrix *, Matrix *, Matrix *) noexcept nogil
        double update(Step *, void *, Py_ssize_t, bint) noexcept nogil
        double update_visited(Step *, Matrix *, Visits *) noexcept nogil
        void sparsify(void *, Py_ssize_t, double) noexcept nogil
        void forward_row(void *, Matrix *, void *, Matrix *, bint) noexcept nogil
        void backward_row(Matrix *, Matrix *, Matrix *, Gating, void *) noexcept nogil
        double learn_row(Step *, Matrix *, void *, Matrix *, Matrix *) noexcept nogil
        void read_row(Source *, Selection *, void *, Row *) noexcept nogil
        void score_row(Row *, Neuron **, Py_ssize_t) noexcept nogil
        void add_row(Row *, Neuron *, double) noexcept nogil
        void truncate_weights(Row *, Neuron *) noexcept nogil
        void settle(Neuron *, Py_ssize_t) noexcept nogil

    ctypedef struct InstructionSet:
        const char *name
        const Kernels *float32
        const Kernels *float64

    int instruction_sets "fastnn_instruction_sets" (InstructionSet *)

    ctypedef struct Bfloat16:
        Py_ssize_t lanes
        void round(Matrix *, Matrix *) noexcept nogil
        void forward(Matrix *, Matrix *, const void *, Matrix *, bint) noexcept nogil
        void backward(Matrix *, Matrix *, Matrix *, Gating, void *) noexcept nogil
        void gradient(Matrix *, Matrix *, Matrix *, Writing) noexcept nogil

    ctypedef struct Bfloat16Path:
        const char *name
        const Bfloat16 *products
        bint pays

    int bfloat16_paths "fastnn_bfloat16_paths" (Bfloat16Path *)
