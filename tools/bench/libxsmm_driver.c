/* The real LIBXSMM's pooling, in a form that ctypes can call. Functions return its status. */
#include <libxsmm.h>
#include <pthread.h>
#include <string.h>

enum { MAX_THREADS = 64 };

void driver_target(const char *arch) {
    libxsmm_init();
    libxsmm_set_target_arch(arch);
}

/* `fields` are the descriptor's, in order; they are all ints. */
unsigned driver_create(const int *fields, libxsmm_dnn_pooling **handle) {
    libxsmm_dnn_pooling_desc desc;
    libxsmm_dnn_err_t status;
    memcpy(&desc, fields, sizeof desc);
    *handle = libxsmm_dnn_create_pooling(desc, &status);
    return status;
}

unsigned driver_destroy(libxsmm_dnn_pooling *handle) {
    return libxsmm_dnn_destroy_pooling(handle);
}

/* Writes num_dims, format and datatype, then each dimension's type and size. */
unsigned driver_layout(libxsmm_dnn_pooling *handle, int type, int *out) {
    libxsmm_dnn_err_t status;
    libxsmm_dnn_tensor_datalayout *layout =
        libxsmm_dnn_pooling_create_tensor_datalayout(handle, type, &status);
    if (!layout) return status;
    *out++ = layout->num_dims;
    *out++ = layout->format;
    *out++ = layout->datatype;
    for (unsigned dim = 0; dim < layout->num_dims; dim++) {
        *out++ = layout->dim_type[dim];
        *out++ = layout->dim_size[dim];
    }
    return libxsmm_dnn_destroy_tensor_datalayout(layout);
}

unsigned driver_scratch_size(libxsmm_dnn_pooling *handle, size_t *size) {
    libxsmm_dnn_err_t status;
    *size = libxsmm_dnn_pooling_get_scratch_size(handle, &status);
    return status;
}

unsigned driver_bind_scratch(libxsmm_dnn_pooling *handle, void *scratch) {
    return libxsmm_dnn_pooling_bind_scratch(handle, scratch);
}

unsigned driver_bind(libxsmm_dnn_pooling *handle, int type, void *data) {
    libxsmm_dnn_err_t status;
    libxsmm_dnn_tensor_datalayout *layout =
        libxsmm_dnn_pooling_create_tensor_datalayout(handle, type, &status);
    if (!layout) return status;
    libxsmm_dnn_tensor *tensor = libxsmm_dnn_link_tensor(layout, data, &status);
    libxsmm_dnn_destroy_tensor_datalayout(layout);
    return libxsmm_dnn_pooling_bind_tensor(handle, tensor, type);
}

struct share {
    libxsmm_dnn_pooling *handle;
    int kind, tid;
    unsigned status;
    pthread_t thread;
};

static void *run_share(void *argument) {
    struct share *share = argument;
    share->status = libxsmm_dnn_pooling_execute_st(share->handle, share->kind, 0, share->tid);
    return NULL;
}

/* Each share ends at a barrier, so each needs a thread. */
unsigned driver_execute(libxsmm_dnn_pooling *handle, int kind, int threads) {
    struct share shares[MAX_THREADS];
    if (threads < 1 || threads > MAX_THREADS) return LIBXSMM_DNN_ERR_GENERAL;
    for (int tid = 0; tid < threads; tid++) {
        shares[tid] = (struct share){.handle = handle, .kind = kind, .tid = tid};
        if (tid) pthread_create(&shares[tid].thread, NULL, run_share, &shares[tid]);
    }
    run_share(&shares[0]);
    for (int tid = 1; tid < threads; tid++) pthread_join(shares[tid].thread, NULL);
    return shares[0].status;
}
