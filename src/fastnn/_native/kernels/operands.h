/* The description of a matrix product, which all the ways to multiply take. */

/* out = epilogue(start + left . right), where `right` and `out` are row-major and padded. */
typedef struct {
    Matrix left, right, out;
    const char *start; /* NULL for zero; a step of 0 repeats one row, such as a bias */
    ptrdiff_t start_step;
    int relu;
    Epilogue epilogue;
    const char *slopes;
    int stream;
    int large; /* whether the operands outgrow the near caches, so prefetching pays */
} Product;

/* The product restricted to at most `count` terms of its sums. A later block starts from the
 * sums of the earlier ones, so blocking changes no bit of the result. */
INLINE Product depth_block(const Product *whole, ptrdiff_t first, ptrdiff_t count)
{
    Product p = *whole;
    p.left.data = at(&p.left, 0, first), p.right.data = at(&p.right, first, 0);
    p.left.columns = p.right.rows = smaller(count, whole->left.columns - first);
    if (first > 0)
        p.start = p.out.data, p.start_step = p.out.row_step;
    if (first + count < whole->left.columns)
        p.relu = p.stream = 0, p.epilogue = NO_EPILOGUE;
    return p;
}

/* The product from row `top` and `column` of its result on. */
INLINE Product submatrix(const Product *whole, ptrdiff_t top, ptrdiff_t column)
{
    Product p = *whole;
    p.left.data = at(&p.left, top, 0), p.right.data = at(&p.right, 0, column);
    p.out.data = at(&p.out, top, column);
    p.left.rows = p.out.rows -= top, p.right.columns = p.out.columns -= column;
    p.start = p.start ? p.start + top * p.start_step + column * REAL_BYTES : NULL;
    p.slopes = p.slopes ? p.slopes + (p.out.data - whole->out.data) : NULL;
    return p;
}

/* At most `count` rows of a product. */
INLINE Product row_block(const Product *whole, ptrdiff_t top, ptrdiff_t count)
{
    Product p = submatrix(whole, top, 0);
    p.left.rows = p.out.rows = smaller(count, p.out.rows);
    return p;
}

INLINE vec apply_epilogue(Epilogue epilogue, vec error, const char *slopes)
{
    return epilogue == RELU_MASK ? v_masked(v_load(slopes) > 0, error) : error * v_load(slopes);
}

#define EACH_SUM UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < width; j++)

/* A vector of a row-major matrix, with zeros for whatever lies outside it. */
INLINE vec v_load_padded(const Matrix *m, ptrdiff_t i, ptrdiff_t j)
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
    if (p->relu)
        sum = v_max(v_zero(), sum);
    if (p->epilogue != NO_EPILOGUE)
        sum = apply_epilogue(p->epilogue, sum, p->slopes + offset);
    v_store(p->out.data + offset, sum);
}
