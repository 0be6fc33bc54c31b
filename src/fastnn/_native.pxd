# Declarations of the C layer. _kernels/kernels.h and _team/team.h hold the contracts.

cdef extern from "_kernels/kernels.h" nogil:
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

    ctypedef enum Activation:
        IDENTITY, LOGISTIC, TANH, RELU, LEAKY_RELU, SELU, GELU, SILU, SOFTPLUS, STEP

    ctypedef enum Output:
        LINEAR_OUTPUT, LOGISTIC_OUTPUT, SOFTMAX_OUTPUT, EXP_OUTPUT, STEP_OUTPUT

    ctypedef enum LossKind:
        SQUARED_ERROR, ABSOLUTE_ERROR, HUBER, QUANTILE
        BINARY_CROSS_ENTROPY, LOGISTIC_SQUARES, CROSS_ENTROPY, SOFTMAX_SQUARES, POISSON

    ctypedef struct Loss:
        LossKind kind
        double parameter, smoothing

    ctypedef enum Answer:
        LOGITS, OUTPUTS, BOTH_CLASSES, DECISIONS

    ctypedef enum Gating:
        OPEN, WHERE_POSITIVE, TIMES_SLOPE, PLUS

    ctypedef enum Writing:
        OVERWRITE, ACCUMULATE, STREAM

    ctypedef enum Rule:
        KEEP_GRADIENT, MOMENTUM, NESTEROV, ADAM

    ctypedef struct Step:
        Rule rule
        double rate, first_decay, second_decay, epsilon, scale, penalty, shrink
        Py_ssize_t first_moment, second_moment, gradient, part_step, parts
        Writing writing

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
        PANEL_VECTORS, MAX_INSTRUCTION_SETS

    ctypedef struct Kernels:
        Py_ssize_t itemsize, lanes
        void gather(Source *, Selection *, Matrix *) noexcept nogil
        bint all_finite(Matrix *) noexcept nogil
        double total(void *, Py_ssize_t) noexcept nogil
        void forward(Matrix *, Matrix *, void *, Matrix *, bint) noexcept nogil
        void backward(Matrix *, Matrix *, Matrix *, Gating, void *, void *) noexcept nogil
        void gradient(Matrix *, Matrix *, Matrix *, Writing) noexcept nogil
        void bias_gradient(Matrix *, void *, Writing) noexcept nogil
        void expand(Source *, Selection *, Matrix *) noexcept nogil
        void sparse_forward(Source *, Selection *, Matrix *, void *, Matrix *, bint) noexcept nogil
        void sparse_gradient(
            Source *, Selection *, Matrix *, Matrix *, Py_ssize_t, Writing
        ) noexcept nogil
        void activate(Activation, Matrix *, void *) noexcept nogil
        void drop(double, unsigned long long, Matrix *, void *) noexcept nogil
        void answer(Output, Answer, Matrix *) noexcept nogil
        void measure(Loss *, Matrix *, Matrix *, void *, Matrix *, void *) noexcept nogil
        void activate_along(Activation, Matrix *, void *, void *, void *) noexcept nogil
        void gate_along(Matrix *, void *, void *, void *) noexcept nogil
        void measure_along(Loss *, Matrix *, Matrix *, void *, Matrix *, Matrix *) noexcept nogil
        void curvature_root(Loss *, Matrix *, Matrix *, void *, Py_ssize_t, Matrix *) noexcept nogil
        void outer_products(Matrix *, Matrix *, Matrix *) noexcept nogil
        double update(Step *, void *, Py_ssize_t, bint) noexcept nogil
        void forward_row(void *, Matrix *, void *, Matrix *, bint) noexcept nogil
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
    unsigned long flush_denormals "fastnn_flush_denormals" ()
    void restore_float_mode "fastnn_restore_float_mode" (unsigned long)


cdef extern from "_team/team.h" nogil:
    ctypedef struct Team
    ctypedef void (*Task)(void *job, int share) noexcept nogil

    Team *team_start "fastnn_team_start" (int)
    void team_run "fastnn_team_run" (Team *, Task, void *)
    void team_stop "fastnn_team_stop" (Team *)
    double clock "fastnn_clock" ()
