/* The convolution that anyone would write, with the row innermost so that compilers vectorise it.
 * networks.py calls it with each layer's sizes as constants. src is planar, and already padded.
 */
static inline __attribute__((always_inline)) void
convolve(const float *restrict src, const float *restrict weights, float *restrict dst, int inputs,
         int height, int width, int kernel_h, int kernel_w, int stride_h, int stride_w) {
    int src_h = (height - 1) * stride_h + kernel_h, src_w = (width - 1) * stride_w + kernel_w;
    for (int c = 0; c < inputs; c++)
        for (int i = 0; i < kernel_h; i++)
            for (int j = 0; j < kernel_w; j++)
                for (int y = 0; y < height; y++)
                    for (int x = 0; x < width; x++)
                        dst[y * width + x] +=
                            weights[(c * kernel_h + i) * kernel_w + j] *
                            src[(c * src_h + y * stride_h + i) * src_w + x * stride_w + j];
}
