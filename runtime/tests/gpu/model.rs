//! Random programs of several threads, held against a model on the host. The model knows each buffer's contents, and
//! which buffers and streams a trap or a cancellation has reached. Nothing else may fail.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, mpsc};
use std::time::Duration;

use aqlrt::*;
use proptest::prelude::{Rng, RngExt};
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::rig::*;

/// Only this many elements at the start of a buffer are used. The rest makes memory scarce.
const MODELLED: usize = 64;
const SLOTS: usize = 10;
const THREADS: u64 = 3;
const STEPS: usize = 250;

type Step = TypedKernel<(In<f32>, Out<f32>, u32)>;

enum Storage {
    Vram(Buffer<f32>, usize),
    Host(Pinned<f32>),
}

struct Slot {
    storage: Storage,
    /// Nothing once work that writes it is bound to be lost.
    expected: Option<Vec<f32>>,
}

impl Slot {
    fn view(&self, range: Range<usize>) -> View<'_, f32> {
        match &self.storage {
            Storage::Vram(buffer, _) => buffer.slice(range).unwrap(),
            Storage::Host(buffer) => buffer.slice(range).unwrap(),
        }
    }

    fn view_mut(&mut self, range: Range<usize>) -> ViewMut<'_, f32> {
        match &mut self.storage {
            Storage::Vram(buffer, _) => buffer.slice_mut(range).unwrap(),
            Storage::Host(buffer) => buffer.slice_mut(range).unwrap(),
        }
    }
}

struct World {
    gpus: Vec<Device>,
    are_linked: bool,
    steps: Vec<Step>,
    traps: Vec<TypedKernel<(In<f32>,)>>,
    stalls: Vec<TypedKernel<(In<u32>, Out<u32>)>>,
    /// The first is raised now and then, and the second never.
    flags: Pinned<u32>,
    slots: Vec<Mutex<Slot>>,
}

/// A stream, its GPU, and whether work on it is bound to be lost.
struct Tracked<E: Engine> {
    stream: Stream<E>,
    gpu: usize,
    is_doomed: bool,
}

fn is_loss(error: &Error) -> bool {
    matches!(error, Error::Cancelled) || matches!(error, Error::Fault(fault) if fault.kind == FaultKind::Trap)
}

impl<E: Engine> Tracked<E> {
    /// Follows the outcome of some work in the model. Work that a loss has reached may be refused or accepted.
    fn expect(&mut self, outcome: Result<()>, input: Option<Vec<f32>>, output: &mut Slot, start: usize) {
        let is_tainted = self.is_doomed || input.is_none() || output.expected.is_none();
        match (outcome, input, &mut output.expected) {
            (Ok(()), Some(values), Some(expected)) if !is_tainted => {
                expected[start..][..values.len()].copy_from_slice(&values)
            }
            (Ok(()), ..) => (self.is_doomed, output.expected) = (true, None),
            (Err(error), ..) => assert!(is_tainted && is_loss(&error), "{error}"),
        }
    }
}

struct Actor<'a> {
    world: &'a World,
    random: TestRng,
    streams: Vec<Tracked<Compute>>,
    copier: Tracked<Copying>,
    /// Takes the fence before an endless kernel, whose stream is cancelled once that has been reached.
    to_cancel: mpsc::Sender<Fence>,
}

fn fresh_slot(gpus: &[Device], random: &mut impl Rng) -> Slot {
    let (gpu, len) = (random.random_range(0..gpus.len()), MODELLED << random.random_range(0..14));
    let storage = match random.random_range(0..4) {
        0 => Storage::Host(gpus[gpu].register(vec![0.0; MODELLED]).unwrap()),
        1 if len < 4096 => Storage::Vram(gpus[gpu].stream().unwrap().zeros(len).unwrap(), gpu),
        _ => Storage::Vram(gpus[gpu].copy_stream().unwrap().zeros(len).unwrap(), gpu),
    };
    Slot { storage, expected: Some(vec![0.0; MODELLED]) }
}

impl<'a> Actor<'a> {
    fn new(world: &'a World, mut random: TestRng, to_cancel: mpsc::Sender<Fence>) -> Self {
        let streams = (0..4).map(|_| Self::track(world, &mut random, Device::stream)).collect();
        Self {
            copier: Self::track(world, &mut random, Device::copy_stream),
            world,
            random,
            streams,
            to_cancel,
        }
    }

    fn track<E: Engine>(
        world: &World,
        random: &mut TestRng,
        make: fn(&Device) -> Result<Stream<E>>,
    ) -> Tracked<E> {
        let gpu = random.random_range(0..world.gpus.len());
        Tracked { stream: make(&world.gpus[gpu]).unwrap(), gpu, is_doomed: false }
    }

    /// Two slots in either order. They stay locked while work is queued, but not while it runs.
    fn pair(&mut self) -> [MutexGuard<'a, Slot>; 2] {
        let first = self.random.random_range(0..SLOTS - 1);
        let mut pair = [first, self.random.random_range(first + 1..SLOTS)]
            .map(|index| self.world.slots[index].lock().unwrap());
        pair.rotate_left(self.random.random_range(0..2));
        pair
    }

    fn act(&mut self) {
        let [mut input, mut output] = self.pair();
        let (which, len) =
            (self.random.random_range(0..self.streams.len()), self.random.random_range(1..=MODELLED));
        let [from, to] =
            [(); 2].map(|()| self.random.random_range(0..=MODELLED - len)).map(|start| start..start + len);
        let values = input.expected.as_ref().map(|values| values[from.clone()].to_vec());
        let (tracked, number) = (&mut self.streams[which], self.random.random_range(0..1000u32));
        let reaches = |slot: &Slot| !matches!(slot.storage, Storage::Vram(_, gpu) if gpu != tracked.gpu && !self.world.are_linked);
        let is_in_reach = reaches(&input) && reaches(&output);
        let is_sound = !tracked.is_doomed && values.is_some() && output.expected.is_some();
        let (step, grid) = (&self.world.steps[tracked.gpu], Grid::items(len as u32, len as u32).unwrap());
        let stepped =
            values.as_ref().map(|values| values.iter().map(|value| value * 0.5 + number as f32).collect());

        // Work in several parts may be lost in part, which the model could not follow. So only sound work has parts.
        match self.random.random_range(0..22) {
            0..=6 if is_in_reach => {
                let outcome = unsafe {
                    tracked.stream.launch(
                        step,
                        grid,
                        (&input.view(from), &mut output.view_mut(to.clone()), number),
                    )
                };
                let outcome = outcome.map(drop);
                tracked.expect(outcome, stepped, &mut output, to.start);
            }
            7 | 8 if is_in_reach && is_sound => {
                let mut batch = tracked.stream.batch();
                for number in [0, 1, number] {
                    unsafe {
                        batch.launch(
                            step,
                            grid,
                            (&input.view(from.clone()), &mut output.view_mut(to.clone()), number),
                        )
                    }
                    .unwrap();
                }
                drop(batch);
                tracked.expect(Ok(()), stepped, &mut output, to.start);
            }
            9 | 10 if is_in_reach => {
                let (mut graph, args) =
                    (Graph::new(), step.bind((&input.view(from), &mut output.view_mut(to.clone()), 0)));
                let [_, last] = [(); 2].map(|()| graph.push(step, grid, args.clone()).unwrap());
                if is_sound {
                    unsafe { tracked.stream.replay(&mut graph) }.unwrap();
                }
                graph.args_mut(last).unwrap().value(2, number).unwrap();
                let outcome = unsafe { tracked.stream.replay(&mut graph) }.map(drop);
                tracked.expect(outcome, stepped, &mut output, to.start);
            }
            11 if is_in_reach || is_sound => {
                let outcome =
                    tracked.stream.copy(&input.view(from), &mut output.view_mut(to.clone())).map(drop);
                tracked.expect(outcome, values, &mut output, to.start);
            }
            12 | 13 if self.world.are_linked || is_sound && !self.copier.is_doomed => {
                let outcome =
                    self.copier.stream.copy(&input.view(from), &mut output.view_mut(to.clone())).map(drop);
                self.copier.expect(outcome, values, &mut output, to.start);
            }
            14 if is_in_reach || is_sound => {
                let outcome = tracked.stream.fill(&mut output.view_mut(to.clone()), number as f32).map(drop);
                tracked.expect(outcome, Some(vec![number as f32; len]), &mut output, to.start);
            }
            15 if is_in_reach && number % 3 == 0 => {
                let outcome = unsafe {
                    tracked.stream.launch(&self.world.traps[tracked.gpu], one(), (&input.view(from),))
                };
                assert!(outcome.is_ok() || !is_sound);
                tracked.is_doomed |= outcome.is_ok();
            }
            20 | 21 if is_in_reach && is_sound => {
                let (stall, is_endless) = (&self.world.stalls[tracked.gpu], number % 5 == 0);
                let flag = self.world.flags.slice(usize::from(is_endless)..).unwrap();
                let mut args = stall.bind((&flag, &mut self.world.gpus[0].pinned(1).unwrap()));
                args.uses(&input.view(from), Access::Read);
                args.uses(&output.view(to), if number % 2 == 0 { Access::ReadWrite } else { Access::Read });
                let before = tracked.stream.fence().unwrap();
                unsafe { tracked.stream.launch_dyn(stall, one(), &args) }.unwrap();
                if is_endless {
                    tracked.is_doomed = true;
                    output.expected.take_if(|_| number % 2 == 0);
                    self.to_cancel.send(before).unwrap();
                }
            }
            16 => {
                let retired =
                    std::mem::replace(tracked, Self::track(self.world, &mut self.random, Device::stream));
                if number % 2 == 0 {
                    assert_eq!(retired.stream.close().is_err(), retired.is_doomed);
                }
                self.copier = Self::track(self.world, &mut self.random, Device::copy_stream);
            }
            17 => *output = fresh_slot(&self.world.gpus, &mut self.random),
            _ => {
                self.check(&mut input);
                if input.expected.is_none() {
                    *input = fresh_slot(&self.world.gpus, &mut self.random);
                }
            }
        }
    }

    fn check(&mut self, slot: &mut Slot) {
        let sound = self.streams.iter_mut().find(|tracked| !tracked.is_doomed);
        let found = match (&mut slot.storage, sound) {
            (Storage::Host(buffer), _) => buffer.write().map(|elements| elements.to_vec()),
            (_, Some(tracked)) if self.random.random() => tracked.stream.download(&slot.view(0..MODELLED)),
            _ => self.world.gpus[0].copy_stream().unwrap().download(&slot.view(0..MODELLED)),
        };
        match &slot.expected {
            Some(expected) => assert_eq!(&found.unwrap(), expected),
            None => assert!(is_loss(&found.unwrap_err())),
        }
    }
}

fn run(list: &str, are_linked: bool, seed: u64) {
    let random =
        |stream: u64| TestRng::from_seed(RngAlgorithm::ChaCha, bytemuck::bytes_of(&[seed, stream, 0, 0]));
    on_any(&format!("{list},seed={seed}"), true, |gpus, machine| {
        // Nothing says whether two cards reach each other.
        let (gpus, are_linked) = (gpus.to_vec(), are_linked && (machine.is_some() || gpus.len() == 1));
        let mut first = random(THREADS);
        if seed % 2 == 1 {
            // On a GPU that has a kernel that could print, every queue comes and goes with a hostcall buffer.
            gpus[0].load(include_bytes!("../kernels/printing.bundle")).unwrap().kernel("greet").unwrap();
        }
        let world = World {
            steps: gpus.iter().map(|gpu| kernel(gpu, "step")).collect(),
            traps: gpus.iter().map(|gpu| kernel(gpu, "trap")).collect(),
            stalls: gpus.iter().map(|gpu| kernel(gpu, "await_flag")).collect(),
            flags: gpus[0].pinned(2).unwrap(),
            slots: (0..SLOTS).map(|_| Mutex::new(fresh_slot(&gpus, &mut first))).collect(),
            gpus,
            are_linked,
        };
        std::thread::scope(|scope| {
            let ((to_cancel, doomed), world) = (mpsc::channel::<Fence>(), &world);
            let canceller = scope.spawn(|| {
                doomed.into_iter().try_for_each(|fence| fence.wait().and_then(|()| fence.cancel_stream()))
            });
            let actors = (0..THREADS).map(|thread| Actor::new(world, random(thread), to_cancel.clone()));
            let actors: Vec<_> =
                actors.map(|mut actor| scope.spawn(move || (0..STEPS).for_each(|_| actor.act()))).collect();
            let flag = unsafe { AtomicU32::from_ptr(world.flags.address() as *mut u32) };
            while !actors.iter().all(|actor| actor.is_finished()) {
                flag.fetch_xor(1, Ordering::Release);
                std::thread::sleep(Duration::from_millis(3));
            }
            flag.store(1, Ordering::Release);
            let mut last = Actor::new(world, first, to_cancel);
            world.slots.iter().for_each(|slot| last.check(&mut slot.lock().unwrap()));
            drop(last);
            canceller.join().unwrap().unwrap();
        });
    });
}

/// `AQLRT_TEST_SEEDS` gives the number of seeds for a longer run.
#[test]
fn random_programs_agree_with_the_model() {
    for seed in 0..std::env::var("AQLRT_TEST_SEEDS").map_or(3, |count| count.parse().unwrap()) {
        run("gfx1201:vram=32M", true, seed);
        run("gfx90a:vram=32M,gfx90a:vram=32M", true, seed);
        run("gfx1100:vram=32M:peer=none,gfx1032:vram=32M:sdma=1", false, seed);
    }
}
