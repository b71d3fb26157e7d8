//! Pools, pinned and registered memory, and running short.

use aqlrt::*;

use crate::rig::*;

#[test]
fn a_warm_allocation_makes_no_system_call_and_is_zeroed() {
    on_gpu("gfx1100", |gpu, machine| {
        let mut stream = gpu.stream().unwrap();
        let mut churn = || {
            for len in [1, 1000, 1 << 20] {
                let (mut device, mut host) =
                    (stream.zeros::<u8>(len).unwrap(), gpu.pinned::<u8>(len).unwrap());
                assert!(
                    stream.download(&device).unwrap() == vec![0; len] && host.read().unwrap() == vec![0; len]
                );
                stream.fill(&mut device, 0xFF).unwrap();
                host.write().unwrap().fill(0xFF);
            }
        };
        let allocating_calls = || {
            let counters = machine.counters();
            counters.mapping_calls
                + counters.ioctls_of::<kfd_sys::ioctl::kfd_ioctl_alloc_memory_of_gpu_args>()
        };
        churn();
        let warm = allocating_calls();
        (0..5).for_each(|_| churn());
        assert_eq!(allocating_calls(), warm);
    });
}

#[test]
fn freed_memory_is_reused_in_stream_order_and_not_by_others() {
    on_each_gpu(|gpu| {
        let (gate, mut stream, mut other) = (Gate::new(gpu), gpu.stream().unwrap(), gpu.stream().unwrap());
        let mut first = stream.zeros::<u32>(77_777).unwrap();
        let address = first.address();
        gate.stall(&mut stream, &mut first);
        drop(first);
        let elsewhere = other.zeros::<u32>(77_777).unwrap();
        assert_ne!(elsewhere.address(), address);
        other.synchronize().unwrap();
        let second = stream.zeros::<u32>(77_777).unwrap();
        assert_eq!(second.address(), address);
        gate.open();
        assert_eq!(stream.download(&second.slice(..1).unwrap()).unwrap(), [0]);
    });
}

#[test]
fn the_pool_is_trimmed_before_memory_runs_out() {
    on_gpu("gfx1100:vram=64M", |gpu, _| {
        let mut dma = gpu.copy_stream().unwrap();
        let small: Vec<_> = (0..100).map(|_| dma.zeros::<u8>(500 << 10).unwrap()).collect();
        let refusal = dma.zeros::<u8>(40 << 20);
        let Err(Error::OutOfMemory { requested, available: Some(available), .. }) = refusal else {
            panic!("{refusal:?}")
        };
        assert!(requested == 40 << 20 && available <= 14 << 20, "{available}");
        drop(small);
        // Each takes the memory of the one before, whose fill may not have run yet.
        (40..48).for_each(|size| _ = dma.zeros::<u8>(size << 20).unwrap());
        dma.close().unwrap();
    });
}

#[test]
fn trimming_gives_back_only_what_is_unused() {
    on_gpu("gfx1100", |gpu, machine| {
        let mut stream = gpu.stream().unwrap();
        // The signals of a first queue stay.
        stream.zeros::<u8>(1).and_then(|_| stream.synchronize()).unwrap();
        gpu.trim().unwrap();
        let (empty, kept) = (machine.counters().live_buffers, stream.upload(&[5u8; 100]).unwrap());
        drop([100, 1 << 20].map(|len| stream.zeros::<u8>(len).unwrap()));
        stream.synchronize().unwrap();
        gpu.trim().unwrap();
        assert_eq!(machine.counters().live_buffers, empty + 1);
        assert_eq!(stream.download(&kept).unwrap(), [5; 100]);
        drop(kept);
        gpu.trim().unwrap();
        assert_eq!(machine.counters().live_buffers, empty);
    });
}

#[test]
fn kernels_use_pinned_and_registered_memory_in_place() {
    on_each_gpu(|gpu| {
        let (vadd, mut stream) =
            (kernel::<(In<f32>, In<f32>, Out<f32>, u32)>(gpu, "vadd"), gpu.stream().unwrap());
        let vector = vec![0.0f32; 3001];
        let (place, mut sum) = (vector.as_ptr(), gpu.register(vector).unwrap());
        let mut pinned = gpu.pinned::<f32>(3002).unwrap();
        pinned.write().unwrap().iter_mut().zip(0u16..).for_each(|(to, i)| *to = i.into());
        let arguments = (&pinned, &pinned.slice(1..).unwrap(), &mut sum, 3001);
        unsafe { stream.launch(&vadd, Grid::covering(3001, 64).unwrap(), arguments) }.unwrap();
        let vector = sum.into_vec().unwrap();
        assert_eq!(vector.as_ptr(), place);
        assert!(vector.into_iter().eq((0..3001u16).map(|i| f32::from(2 * i + 1))));
        assert_eq!(gpu.register(Vec::<u8>::new()).unwrap().into_vec().unwrap(), [0u8; 0]);
    });
}

#[test]
fn a_dma_buf_shares_one_buffer_and_no_neighbour() {
    on_gpu("gfx1100", |gpu, _| {
        let mut stream = gpu.stream().unwrap();
        let [_before, mut shared, _after] = [1u32, 2, 3].map(|value| stream.upload(&[value; 10]).unwrap());
        let mut imported = gpu.import::<u32>(shared.export().unwrap()).unwrap();
        assert_eq!(stream.download(&imported).unwrap(), [vec![2; 10], vec![0; 1014]].concat());
        stream.fill(&mut imported.slice_mut(..5).unwrap(), 7).unwrap().wait().unwrap();
        assert_eq!(stream.download(&shared.slice(4..6).unwrap()).unwrap(), [7, 2]);
        drop(shared);
        assert_eq!(stream.download(&imported.slice(4..6).unwrap()).unwrap(), [7, 2]);
        assert_says(gpu.import::<u8>(tempfile::tempfile().unwrap()), "not a dma-buf of an AMD GPU");
    });
}
