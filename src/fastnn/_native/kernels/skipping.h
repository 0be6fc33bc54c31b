/* Products that skip the zeros of the left operand. After ReLU, half or more of the units and of
 * their errors are zero. Each row of the result adds its nonzero terms in order, so with finite
 * operands the sums equal those of tiles.h. Every multiplication then needs a load of its own,
 * so the right operand is packed into a panel that fits the L1 cache. */

/* A panel has SKIP_TERMS rows of SKIP_WIDTH vectors. With fewer than FEWEST_ROWS rows, packing
 * it costs more than skipping saves. */
enum { SKIP_WIDTH = 8, SKIP_TERMS = VECTOR_BYTES == 64 ? 48 : 64, FEWEST_ROWS = 32 };
/* The zeros are found for this many rows and panels at a time. */
enum { SKIP_ROWS = 128, SKIP_PANELS = 24 };

/* Whether more than two fifths of a sample of the values are zero. At about one third, skipping
 * takes as long as not skipping. */
KERNEL int is_worth_skipping(const Matrix *left)
{
    const Matrix m = is_row_major(left) ? *left : transposed(left);
    vec balance = v_zero();
    for (ptrdiff_t i = 0; i < m.rows; i += 1 + m.rows / 8)
        for (ptrdiff_t j = 0; j + LANES <= m.columns; j += LANES)
            balance += v_select(v_load(at(&m, i, j)) != 0, v_set(2), v_set(-3));
    return v_sum(balance) < 0;
}

/* For each row, set the bits of the terms from `first` on that are not zero. */
KERNEL void find_terms(const Matrix *left, ptrdiff_t first, uint64_t *terms)
{
    const int row_major = is_row_major(left);
    const Matrix m = row_major ? *left : transposed(left);
    for (ptrdiff_t top = 0; top < left->rows; top += LANES) {
        uint64_t found[LANES] = {0};
        for (int k = 0; k < SKIP_TERMS; k += LANES) {
            const ptrdiff_t i = row_major ? top : first + k, j = row_major ? first + k : top;
            const int whole = i + LANES <= m.rows && j + LANES <= m.columns;
            vec square[LANES];
            UNROLL for (int n = 0; n < LANES; n++)
                square[n] = whole ? v_load(at(&m, i + n, j)) : v_load_padded(&m, i + n, j);
            if (row_major)
                v_transpose(square);
            bits some = {0};
            UNROLL for (int n = 0; n < LANES; n++)
                some |= (bits)(square[n] != 0) & 1u << n;
            for (int lane = 0; lane < LANES; lane++)
                found[lane] |= (uint64_t)some[lane] << k;
        }
        memcpy(terms + top, found, sizeof found);
    }
}

/* Copy a panel of the right operand. */
KERNEL void fill_panel(const Matrix *right, vec panel[][SKIP_WIDTH])
{
    const Matrix m = *right, stored = transposed(right);
    if (is_row_major(&m))
        for (ptrdiff_t k = 0; k < m.rows; k++)
            UNROLL for (int j = 0; j < SKIP_WIDTH; j++)
                panel[k][j] = v_load(at(&m, k, j * LANES));
    else
        for (int j = 0; j < SKIP_WIDTH; j++)
            pack_transposed(&stored, j * LANES, (char *)(panel[0] + j), sizeof panel[0]);
}

/* Multiply every row by a panel, and write the sums `offset` bytes into the rows of `out`.
 * `along` is the left operand's column step. */
INLINE void add_terms(const Product p, ptrdiff_t along, const uint64_t *terms,
                      vec panel[][SKIP_WIDTH], ptrdiff_t offset)
{
    for (ptrdiff_t i = 0; i < p.out.rows; i++) {
        const char *left = at(&p.left, i, 0);
        const ptrdiff_t start = i * p.start_step + offset;
        vec sums[SKIP_WIDTH];
        UNROLL for (int j = 0; j < SKIP_WIDTH; j++)
            sums[j] = p.start ? v_load(p.start + start + j * VECTOR_BYTES) : v_zero();
        for (uint64_t rest = terms[i]; rest; rest &= rest - 1) {
            const ptrdiff_t k = (unsigned)__builtin_ctzll(rest);
            const vec x = v_broadcast(left + k * along);
            UNROLL for (int j = 0; j < SKIP_WIDTH; j++)
                sums[j] = v_fma(x, panel[k][j], sums[j]);
        }
        UNROLL for (int j = 0; j < SKIP_WIDTH; j++)
            write_sum(&p, i * p.out.row_step + offset + j * VECTOR_BYTES, sums[j]);
    }
}

/* The first `columns` of a product with at most SKIP_ROWS rows and SKIP_PANELS panels of terms. */
KERNEL void skip_in_block(const Product *block, ptrdiff_t columns)
{
    uint64_t terms[SKIP_PANELS][SKIP_ROWS];
    vec panel[SKIP_TERMS][SKIP_WIDTH];
    const ptrdiff_t depth = block->left.columns;
    for (ptrdiff_t first = 0; first < depth; first += SKIP_TERMS)
        find_terms(&block->left, first, terms[first / SKIP_TERMS]);
    for (ptrdiff_t column = 0; column < columns; column += SKIP_WIDTH * LANES)
        for (ptrdiff_t first = 0; first < depth; first += SKIP_TERMS) {
            Product p = depth_block(block, first, SKIP_TERMS);
            p.right.data = at(&p.right, 0, column), p.right.columns = SKIP_WIDTH * LANES;
            fill_panel(&p.right, panel);
            if (is_row_major(&p.left))
                add_terms(p, REAL_BYTES, terms[first / SKIP_TERMS], panel, column * REAL_BYTES);
            else
                add_terms(p, p.left.column_step, terms[first / SKIP_TERMS], panel,
                          column * REAL_BYTES);
        }
}

/* Compute the columns that fill whole panels, if skipping is faster. Return how many columns
 * that was. */
KERNEL ptrdiff_t multiply_skipping(const Product *whole)
{
    const ptrdiff_t columns = vectors_in(whole->out.columns) / SKIP_WIDTH * SKIP_WIDTH * LANES;
    if (!columns || whole->out.rows < FEWEST_ROWS || !is_worth_skipping(&whole->left))
        return 0;
    for (ptrdiff_t top = 0; top < whole->out.rows; top += SKIP_ROWS)
        for (ptrdiff_t first = 0; first < whole->left.columns; first += SKIP_PANELS * SKIP_TERMS) {
            const Product some_rows = row_block(whole, top, SKIP_ROWS);
            const Product block = depth_block(&some_rows, first, SKIP_PANELS * SKIP_TERMS);
            skip_in_block(&block, columns);
        }
    return columns;
}
