/* What a matrix product is asked to do, whichever way it multiplies. */

/* out = finish(start + left . right), where `right` and `out` are row-major and padded. */
typedef struct {
    Matrix left, right, out;
    const char *start; /* NULL for zero; a step of 0 repeats one row, such as a bias */
    ptrdiff_t start_step;
    int rectify;
    Gating gating;
    const char *gate;
    int stream;
    int large; /* too large for the near caches, and so worth prefetching */
} Product;

/* Make a product one of several that divide its sum among them. */
INLINE void as_stretch(Product *p, int is_first, int is_last)
{
    if (!is_first)
        p->start = p->out.data, p->start_step = p->out.row_step;
    if (!is_last)
        p->rectify = p->stream = 0, p->gating = OPEN;
}

INLINE vec gated(Gating gating, vec error, const char *gate)
{
    return gating == WHERE_POSITIVE ? v_only(v_load(gate) > 0, error) : error * v_load(gate);
}

#define EACH_SUM UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < width; j++)
