// What this computes without AMD's device libraries must be what it computes with them. It runs as 200 items in groups of 64.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#if defined(ONLY_ROCM) && defined(__AQLRT_BUILT_IN)
#error "ROCm is not used"
#endif

kernel void features(global long *results, global int *counts, local int *shared) {
    int id = get_global_id(0) - get_global_offset(0), item = get_local_id(0);
    global long *out = results + 48 * id;
    *out++ = get_global_id(0), *out++ = get_local_size(0), *out++ = get_num_groups(0), *out++ = get_global_size(0);
    *out++ = get_group_id(0) + 10 * get_work_dim() + 100 * get_global_size(2) + 1000 * get_enqueued_local_size(0);

    shared[item] = id;
    barrier(CLK_LOCAL_MEM_FENCE);
    *out++ = shared[get_local_size(0) - 1 - item];
    *out++ = sub_group_reduce_add(id), *out++ = sub_group_scan_inclusive_max((id * 7 % 13) * 1.0f);
    *out++ = get_sub_group_size() + 100 * get_sub_group_id() + 1000 * sub_group_broadcast(id, 3u);
    atomic_add(counts, id), atomic_max(counts + 1, id), atomic_inc(counts + 2);
    atomic_fetch_xor_explicit((global atomic_int *)counts + 3, id * id, memory_order_relaxed);

    uint noise = id * 2654435761u;
    uchar4 bytes = as_uchar4(noise);
    short2 shorts = as_short2(noise);
    long wide = upsample((int)noise, noise * 3);
    *out++ = as_uint(add_sat(bytes, bytes.wzyx)), *out++ = as_uint(sub_sat(bytes, bytes.wzyx));
    *out++ = as_int(mad_sat(shorts, (short2)2, shorts.yx)), *out++ = as_uint(abs_diff(shorts, shorts.yx));
    *out++ = as_uint(rotate(bytes, (uchar4)(1, 2, 3, 9))), *out++ = as_uint(clz(bytes)), *out++ = popcount(wide);
    *out++ = mul_hi(wide, -wide), *out++ = rhadd(wide, LONG_MAX), *out++ = mad24(id, -77, 5);
    *out++ = as_uint(clamp(bytes, (uchar)20, (uchar)200)), *out++ = as_uint(select(bytes, bytes.yxwz, bytes));
    *out++ = any(shorts) + 2 * all(shorts), *out++ = bitselect(noise, ~0u, 0xff00u);

    float x = (id - 100) * 2.75f;
    float4 v = (float4)(x, -x, x / 2, 0.5f);
    *out++ = as_uint(convert_uchar4_sat_rte(v)), *out++ = convert_int_rtn(x), *out++ = convert_short_sat(wide);
    *out++ = convert_uint_sat(x * 1e8f), *out++ = dot(v, v.wzyx) * 64, *out++ = round(length(v) * 16);
    *out++ = cross(v.xyz, v.zwx).y * 64, *out++ = mix(v, v.yzwx, 0.25f).x * 64, *out++ = step(0.0f, v).y + sign(x);
    *out++ = isless(v, v.yxwz).x + 2 * isless(x, 0.0f) + 4 * signbit(v).y + 8 * isnan(sqrt(x));
    *out++ = round(sin(v).z * 1000), *out++ = round(pown(x / 100, 3) * 1000), *out++ = round(native_exp(x / 100) * 100);
    float whole;
    *out++ = fract(x, &whole) * 64 + whole * 64;
    half stored[4];
    vstore_half4(v / 3, 0, stored);
    *out++ = vload_half(2, stored) * 4096, *out++ = as_ushort(fabs(stored[0]));
    *out++ = item < 4 ? vload3(1, shared + item - item % 2).y : 0;
}

kernel void print(float half_) { printf("%d: %s %.2f %v2d\n", (int)get_global_id(0), "words", half_, (int2)(3, -4)); }
