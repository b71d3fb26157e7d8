//! The forward pass, which is recorded once and replayed for each token.

use anyhow::{Result, ensure};
use aqlrt::{Buffer, Device, Graph, Grid, In, Out, Stream, TypedKernel};

use crate::kernels::{Kernels, Step};
use crate::weights::{CONTEXT, HEAD, Layer, VOCABULARY, Weights};

const GROUP: usize = 256;

type LayerKernel = TypedKernel<(Out<f32>, In<f32>, In<f32>, In<f32>, u32)>;

pub struct Model {
    stream: Stream,
    /// Takes in one token. The graphs keep the weights, the KV cache and the activations.
    advance: Graph,
    /// Gives the logits of the next, which a prompt needs only after its last token.
    predict: Graph,
    step: Buffer<Step>,
    logits: Buffer<f32>,
    position: usize,
}

impl Model {
    pub fn load(gpu: &Device, model: &str) -> Result<Self> {
        let (kernels, mut stream) = (Kernels::load(gpu)?, gpu.stream()?);
        let Weights { width, tokens, positions, blocks, norm } = Weights::load(&mut stream, model)?;
        let (step, mut logits) = (stream.empty::<Step>(1)?, stream.empty(VOCABULARY)?);
        let mut cache = stream.empty::<f32>(blocks.len() * 2 * CONTEXT * width)?;
        let (mut x, mut y) = (stream.empty(width)?, stream.empty(width)?);
        let (mut qkv, mut hidden) = (stream.empty(3 * width)?, stream.empty(4 * width)?);

        let apply = |stream: &mut Stream,
                     kernel: &LayerKernel,
                     groups,
                     layer: &Layer,
                     x: &Buffer<f32>,
                     out: &mut Buffer<f32>| {
            let arguments = (out, x, &layer.weight, &layer.bias, x.len() as u32);
            // SAFETY: each call below has an input, an output and a count of groups that suit its layer's shape.
            unsafe { stream.launch(kernel, Grid::groups(groups, GROUP)?, arguments) }.map(drop)
        };
        let advance = stream.capture(|stream| {
            let arguments = (&mut x, &tokens, &positions, &step, width as u32);
            // SAFETY: `feed` keeps the token and the position within their tables.
            unsafe { stream.launch(&kernels.embed, Grid::covering(width, GROUP)?, arguments) }?;
            for (block, cache) in blocks.iter().zip(cache.chunks_mut(2 * CONTEXT * width)?) {
                let (mut keys, mut values) = cache.split_at_mut(CONTEXT * width)?;
                apply(stream, &kernels.layer_norm, 1, &block.attention_norm, &x, &mut y)?;
                apply(stream, &kernels.project, 3 * width / 64, &block.qkv, &y, &mut qkv)?;
                let arguments = (&mut y, &qkv, &mut keys, &mut values, &step);
                // SAFETY: the cache has a row for each position, and earlier steps have filled those before this one.
                unsafe { stream.launch(&kernels.attend, Grid::groups(width / HEAD, GROUP)?, arguments) }?;
                apply(stream, &kernels.project_and_add, width / 64, &block.attention_out, &y, &mut x)?;
                apply(stream, &kernels.layer_norm, 1, &block.mlp_norm, &x, &mut y)?;
                apply(stream, &kernels.project_and_gelu, 4 * width / 64, &block.mlp_up, &y, &mut hidden)?;
                apply(stream, &kernels.project_and_add, width / 64, &block.mlp_down, &hidden, &mut x)?;
            }
            Ok(())
        })?;
        let predict = stream.capture(|stream| {
            apply(stream, &kernels.layer_norm, 1, &norm, &x, &mut y)?;
            let arguments = (&mut logits, &y, &tokens, width as u32, VOCABULARY as u32);
            // SAFETY: there is a logit and a row of `tokens` for each word of the vocabulary.
            unsafe { stream.launch(&kernels.unembed, Grid::covering(16 * VOCABULARY, GROUP)?, arguments) }
                .map(drop)
        })?;
        Ok(Self { stream, advance, predict, step, logits, position: 0 })
    }

    /// Takes in more tokens, and gives the logits of the one to follow them.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        ensure!(self.position + tokens.len() <= CONTEXT, "the text is longer than {CONTEXT} tokens");
        ensure!(!tokens.is_empty(), "the prompt is empty");
        for &token in tokens {
            ensure!((token as usize) < VOCABULARY, "there is no token {token}");
            self.stream.write(&[Step::new(token, self.position as u32)], &mut self.step)?;
            // SAFETY: its launches rely on the step, which has just been checked.
            unsafe { self.stream.replay(&mut self.advance) }?;
            self.position += 1;
        }
        // SAFETY: as its launches say.
        unsafe { self.stream.replay(&mut self.predict) }?;
        Ok(self.stream.download(&self.logits)?)
    }
}
