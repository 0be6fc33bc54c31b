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

/* At most `count` terms of a product's sums. A stretch starts from the sums of those before it,
 * which leaves their bits as they would have been. */
INLINE Product stretch_of(const Product *whole, ptrdiff_t first, ptrdiff_t count)
{
    Product p = *whole;
    p.left.data = at(&p.left, 0, first), p.right.data = at(&p.right, first, 0);
    p.left.columns = p.right.rows = smaller(count, whole->left.columns - first);
    if (first > 0)
        p.start = p.out.data, p.start_step = p.out.row_step;
    if (first + count < whole->left.columns)
        p.rectify = p.stream = 0, p.gating = OPEN;
    return p;
}

/* The product from row `top` and `column` of its result on. */
INLINE Product corner_of(const Product *whole, ptrdiff_t top, ptrdiff_t column)
{
    Product p = *whole;
    p.left.data = at(&p.left, top, 0), p.right.data = at(&p.right, 0, column);
    p.out.data = at(&p.out, top, column);
    p.left.rows = p.out.rows -= top, p.right.columns = p.out.columns -= column;
    p.start = p.start ? p.start + top * p.start_step + column * REAL_BYTES : NULL;
    p.gate = p.gate ? p.gate + (p.out.data - whole->out.data) : NULL;
    return p;
}

/* At most `count` rows of a product. */
INLINE Product band_of(const Product *whole, ptrdiff_t top, ptrdiff_t count)
{
    Product p = corner_of(whole, top, 0);
    p.left.rows = p.out.rows = smaller(count, p.out.rows);
    return p;
}

INLINE vec gated(Gating gating, vec error, const char *gate)
{
    return gating == WHERE_POSITIVE ? v_only(v_load(gate) > 0, error) : error * v_load(gate);
}

#define EACH_SUM UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < width; j++)

/* A vector of a row-major matrix, with zeros for whatever lies outside it. */
INLINE vec v_within(const Matrix *m, ptrdiff_t i, ptrdiff_t j)
{
    vec x = v_zero();
    if (i < m->rows && j + LANES <= m->columns)
        return v_load(at(m, i, j));
    if (i < m->rows && j < m->columns)
        memcpy(&x, at(m, i, j), (size_t)(m->columns - j) * REAL_BYTES);
    return x;
}

/* Write one vector of sums, `offset` bytes into `out`. */
INLINE void write_sum(const Product *p, ptrdiff_t offset, vec sum)
{
    if (p->rectify)
        sum = v_at_least(v_zero(), sum);
    if (p->gating != OPEN)
        sum = gated(p->gating, sum, p->gate + offset);
    v_store(p->out.data + offset, sum);
}
