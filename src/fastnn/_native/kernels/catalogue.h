/* One record for each activation, output function, loss and update rule.
 *
 * The enums below and the tables that Python sees are made from these lists. No switch over
 * them has a default, so a new record does not compile until it has its kernel body.
 */
#ifndef FASTNN_CATALOGUE_H
#define FASTNN_CATALOGUE_H

/* The constant and the name. The body is a case of `evaluate` in activations.h. */
#define EACH_ACTIVATION(RECORD)      \
    RECORD(IDENTITY, "identity")     \
    RECORD(LOGISTIC, "logistic")     \
    RECORD(TANH, "tanh")             \
    RECORD(RELU, "relu")             \
    RECORD(LEAKY_RELU, "leaky_relu") \
    RECORD(SELU, "selu")             \
    RECORD(GELU, "gelu")             \
    RECORD(SILU, "silu")             \
    RECORD(SOFTPLUS, "softplus")     \
    RECORD(STEP, "step")

/* The constant and the name. The body is a case of `apply_output_to_rows` in outputs.h. */
#define EACH_OUTPUT(RECORD)             \
    RECORD(LINEAR_OUTPUT, "identity")   \
    RECORD(LOGISTIC_OUTPUT, "logistic") \
    RECORD(SOFTMAX_OUTPUT, "softmax")   \
    RECORD(EXP_OUTPUT, "exp")           \
    RECORD(STEP_OUTPUT, "step")         \
    RECORD(GAUSSIAN_OUTPUT, "gaussian") \
    RECORD(SORTED_OUTPUT, "sorted")

/* The constant, the name and the output function. An output's first loss is the one that matches
 * it. These are sums of one term for each output, and the body is a case of `loss_terms` in
 * losses.h. No user can choose a name that starts with an underscore. */
#define EACH_SEPARABLE_LOSS(RECORD)                            \
    RECORD(SQUARED_ERROR, "squared_error", LINEAR_OUTPUT)      \
    RECORD(ABSOLUTE_ERROR, "absolute_error", LINEAR_OUTPUT)    \
    RECORD(HUBER, "huber", LINEAR_OUTPUT)                      \
    RECORD(QUANTILE, "quantile", LINEAR_OUTPUT)                \
    RECORD(GIVEN_ERRORS, "_given_errors", LINEAR_OUTPUT)       \
    RECORD(BINARY_CROSS_ENTROPY, "log_loss", LOGISTIC_OUTPUT)  \
    RECORD(LOGISTIC_SQUARES, "squared_error", LOGISTIC_OUTPUT) \
    RECORD(POISSON, "poisson", EXP_OUTPUT)                     \
    RECORD(GAMMA, "gamma", EXP_OUTPUT)                         \
    RECORD(TWEEDIE, "tweedie", EXP_OUTPUT)                     \
    RECORD(STEP_SQUARES, "squared_error", STEP_OUTPUT)         \
    RECORD(GAUSSIAN, "gaussian", GAUSSIAN_OUTPUT)              \
    RECORD(QUANTILES, "quantile", SORTED_OUTPUT)

/* These couple the outputs. The bodies are in `loss_of_rows` in losses.h, and in curvature.h. */
#define EACH_SOFTMAX_LOSS(RECORD)                     \
    RECORD(CROSS_ENTROPY, "log_loss", SOFTMAX_OUTPUT) \
    RECORD(SOFTMAX_SQUARES, "squared_error", SOFTMAX_OUTPUT)

#define EACH_LOSS(RECORD) EACH_SEPARABLE_LOSS(RECORD) EACH_SOFTMAX_LOSS(RECORD)

/* The constant, the name, and the number of state vectors that the rule keeps beside the
 * weights, such as Adam's two moments. Python cannot ask for a rule without a name. The body is
 * a case of `apply_rule` in updates.h. */
#define EACH_RULE(RECORD)           \
    RECORD(KEEP_GRADIENT, "", 1)    \
    RECORD(MOMENTUM, "momentum", 1) \
    RECORD(NESTEROV, "nesterov", 1) \
    RECORD(ADAM, "adam", 2)

#define AS_CONSTANT(constant, ...) constant,
#define AS_CASE(constant, ...) case constant:
#define AS_ONE_MORE(...) +1
#define AS_ARRAY(constant, name, n_states) char constant[1 + n_states];

typedef enum { EACH_ACTIVATION(AS_CONSTANT) } Activation;
typedef enum { EACH_OUTPUT(AS_CONSTANT) } Output;
typedef enum { EACH_LOSS(AS_CONSTANT) } LossKind;
typedef enum { EACH_RULE(AS_CONSTANT) } Rule;

enum {
    N_ACTIVATIONS = EACH_ACTIVATION(AS_ONE_MORE),
    N_OUTPUTS = EACH_OUTPUT(AS_ONE_MORE),
    N_LOSSES = EACH_LOSS(AS_ONE_MORE),
    N_RULES = EACH_RULE(AS_ONE_MORE),
    /* A union is as large as its largest member. */
    MAX_STATES = sizeof(union { EACH_RULE(AS_ARRAY) }) - 1
};

typedef struct { Activation constant; const char *name; } ActivationRecord;
typedef struct { Output constant; const char *name; } OutputRecord;
typedef struct { LossKind constant; const char *name; Output output; } LossRecord;
typedef struct { Rule constant; const char *name; int n_states; } RuleRecord;

/* Each is indexed by its constants. */
#define AS_RECORD(...) {__VA_ARGS__},
static const ActivationRecord ACTIVATION_RECORDS[] = {EACH_ACTIVATION(AS_RECORD)};
static const OutputRecord OUTPUT_RECORDS[] = {EACH_OUTPUT(AS_RECORD)};
static const LossRecord LOSS_RECORDS[] = {EACH_LOSS(AS_RECORD)};
static const RuleRecord RULE_RECORDS[] = {EACH_RULE(AS_RECORD)};

#endif
