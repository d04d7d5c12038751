// Activations and their gradients. A thread takes eight values.

INLINE float normal_cdf(float x) { return 0.5f + 0.5f * erff(0.70710678f * x); }
INLINE float normal_density(float x) { return 0.39894228f * expf(-0.5f * x * x); }

KERNEL gelu(const Value* inputs, Value* out, unsigned count) {
    unsigned at = 8 * thread_index();
    if (at >= count) return;
    Floats x = load(inputs + at);
    FOR(i, 8) x.at[i] *= normal_cdf(x.at[i]);
    store(out + at, x);
}

KERNEL gelu_backward(const Value* grads, const Value* inputs, Value* out, unsigned count) {
    unsigned at = 8 * thread_index();
    if (at >= count) return;
    Floats grad = load(grads + at), x = load(inputs + at);
    FOR(i, 8) grad.at[i] *= normal_cdf(x.at[i]) + x.at[i] * normal_density(x.at[i]);
    store(out + at, grad);
}

KERNEL tanh_backward(const Value* grads, const Value* outputs, Value* out, unsigned count) {
    unsigned at = 8 * thread_index();
    if (at >= count) return;
    Floats grad = load(grads + at), y = load(outputs + at);
    FOR(i, 8) grad.at[i] *= 1 - y.at[i] * y.at[i];
    store(out + at, grad);
}

KERNEL dropout_factors(float* out, unsigned count, unsigned offset, unsigned threshold, float scale) {
    unsigned at = 8 * thread_index();
    if (at >= count) return;
    Mask mask = {offset, threshold, scale};
    Floats ones;
    FOR(i, 8) ones.at[i] = 1;
    store_floats(out + at, dropout(ones, mask, at));
}
