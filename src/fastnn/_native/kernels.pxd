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

    ctypedef enum SegmentKind:
        DIRECT, BINS, CATEGORY, LAZY_CATEGORY

    ctypedef struct Segment:
        Py_ssize_t kind, feature, count, row

    ctypedef struct Lookup:
        const Segment *segments
        const Py_ssize_t *first_rows
        const unsigned short *indices
        const float *fractions
        const double *shift
        const double *factor
        Py_ssize_t n_segments, n_binned, n_indices, n_direct, n_table_rows

    ctypedef struct LookupTable:
        Matrix values, gradient
        unsigned char *is_touched
        bint has_gradient

    ctypedef struct Selection:
        const Py_ssize_t *order
        Py_ssize_t first, end

    # These enums declare only the constants that the Cython code refers to.
    ctypedef enum Activation:
        IDENTITY, RELU

    ctypedef enum Output:
        LINEAR_OUTPUT, LOGISTIC_OUTPUT, SOFTMAX_OUTPUT, EXP_OUTPUT, STEP_OUTPUT, GAUSSIAN_OUTPUT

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
        int n_states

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
        const char *target_weights

    ctypedef enum OutputKind:
        LOGITS, OUTPUTS, BOTH_CLASSES, DECISIONS

    ctypedef enum Epilogue:
        NO_EPILOGUE, RELU_MASK, TIMES_SLOPES, ADD_TO_OUT

    ctypedef enum WriteMode:
        OVERWRITE, ACCUMULATE, STREAM

    ctypedef struct Step:
        Rule rule
        double rate, first_decay, second_decay, epsilon, scale, penalty, shrink, l1_threshold
        Py_ssize_t vector_step, gradient, n_gradients
        WriteMode write_mode
        bint is_bounded

    ctypedef struct TouchedRows:
        unsigned char *is_listed
        Py_ssize_t *rows
        Py_ssize_t count

    ctypedef struct Row:
        pass

    ctypedef struct ThresholdUnit:
        void *weights
        void *l1_applied
        void *weight_sum
        void *pocket
        double scale, bias, score, squares, l1_norm, l1_total, pending_sum, kept_bias
        bint penalized

    enum:
        N_BOUNDS, PANEL_VECTORS, TRIANGLE_BLOCK, MAX_INSTRUCTION_SETS, MAX_BFLOAT16_PATHS

    ctypedef struct Kernels:
        Py_ssize_t itemsize, lanes
        void gather(Source *, Selection *, Matrix *) noexcept nogil
        void zero_unweighted_rows(const void *, Matrix *) noexcept nogil
        bint all_finite(Matrix *) noexcept nogil
        double total(void *, Py_ssize_t) noexcept nogil
        void forward(Matrix *, Matrix *, const void *, Matrix *, bint) noexcept nogil
        void backward(Matrix *, Matrix *, Matrix *, Epilogue, void *, void *) noexcept nogil
        void gradient(Matrix *, Matrix *, Matrix *, WriteMode) noexcept nogil
        void bias_gradient(Matrix *, void *, WriteMode) noexcept nogil
        void expand(Source *, Selection *, Matrix *) noexcept nogil
        void sparse_forward(
            Source *, Selection *, Matrix *, const void *, Matrix *, bint
        ) noexcept nogil
        void sparse_gradient(
            Source *, Selection *, void *, Matrix *, Matrix *, Py_ssize_t, WriteMode, TouchedRows *
        ) noexcept nogil
        void activate(Activation, Matrix *, void *) noexcept nogil
        void secants(Matrix *, void *, void *, Py_ssize_t, Matrix *) noexcept nogil
        void dropout(double, unsigned long long, Matrix *, void *) noexcept nogil
        void apply_output(Output, OutputKind, Matrix *) noexcept nogil
        void loss_and_errors(Loss *, Matrix *, Targets *, Matrix *, void *) noexcept nogil
        void activate_jvp(Activation, Matrix *, void *, void *, void *) noexcept nogil
        void slopes_jvp(Matrix *, void *, void *, void *) noexcept nogil
        void errors_jvp(Loss *, Matrix *, Targets *, Matrix *, Matrix *) noexcept nogil
        void curvature_root(Loss *, Matrix *, Targets *, Py_ssize_t, Matrix *) noexcept nogil
        void outer_products(Matrix *, Matrix *, Matrix *) noexcept nogil
        double update(Step *, void *, Py_ssize_t, bint) noexcept nogil
        double update_touched_rows(Step *, Matrix *, TouchedRows *) noexcept nogil
        void tie_pairs(Matrix *, Matrix *, Py_ssize_t) noexcept nogil
        void lookup_forward(Lookup *, Selection *, LookupTable *, Matrix *, bint) noexcept nogil
        void lookup_gradient(Lookup *, Selection *, Matrix *, LookupTable *) noexcept nogil
        double lookup_update(Step *, Lookup *, Matrix *, LookupTable *) noexcept nogil
        void fill_table(Lookup *, Matrix *, LookupTable *) noexcept nogil
        double dot(void *, void *, Py_ssize_t) noexcept nogil
        void axpy(double, void *, void *, Py_ssize_t) noexcept nogil
        double largest_magnitude(void *, Py_ssize_t) noexcept nogil
        void update_and_multiply(
            void *, double, void *, void *, void *, void *, Py_ssize_t
        ) noexcept nogil
        void forward_row(void *, Matrix *, void *, Matrix *, bint) noexcept nogil
        void backward_row(Matrix *, Matrix *, Matrix *, Epilogue, void *) noexcept nogil
        double update_from_row(Step *, Matrix *, void *, Matrix *, Matrix *) noexcept nogil
        void read_row(Source *, Selection *, void *, Row *) noexcept nogil
        void score_row(Row *, ThresholdUnit **, Py_ssize_t) noexcept nogil
        void add_row(Row *, ThresholdUnit *, double) noexcept nogil
        void truncate_weights(Row *, ThresholdUnit *) noexcept nogil
        void reset_scale(ThresholdUnit *, Py_ssize_t) noexcept nogil

    ctypedef struct InstructionSet:
        const char *name
        const Kernels *float32
        const Kernels *float64

    int instruction_sets "fastnn_instruction_sets" (InstructionSet *)

    ctypedef struct Bfloat16:
        Py_ssize_t lanes
        void round(Matrix *, Matrix *) noexcept nogil
        void forward(Matrix *, Matrix *, const void *, Matrix *, bint) noexcept nogil
        void backward(Matrix *, Matrix *, Matrix *, Epilogue, void *) noexcept nogil
        void gradient(Matrix *, Matrix *, Matrix *, WriteMode) noexcept nogil

    ctypedef struct Bfloat16Path:
        const char *name
        const Bfloat16 *products
        bint is_faster

    int bfloat16_paths "fastnn_bfloat16_paths" (Bfloat16Path *)
