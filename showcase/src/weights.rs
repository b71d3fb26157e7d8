//! A model's weights, from its files to the GPU.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use aqlrt::{Buffer, Stream};
use safetensors::{Dtype, SafeTensors};

/// What all sizes of GPT-2 share. The kernels know the last two as well.
pub const VOCABULARY: usize = 50257;
pub const CONTEXT: usize = 1024;
pub const HEAD: usize = 64;

/// A layer norm or a linear layer.
pub struct Layer {
    pub weight: Buffer<f32>,
    pub bias: Buffer<f32>,
}

pub struct Block {
    pub attention_norm: Layer,
    pub qkv: Layer,
    pub attention_out: Layer,
    pub mlp_norm: Layer,
    pub mlp_up: Layer,
    pub mlp_down: Layer,
}

pub struct Weights {
    pub width: usize,
    pub tokens: Buffer<f32>,
    pub positions: Buffer<f32>,
    pub blocks: Vec<Block>,
    pub norm: Layer,
}

impl Weights {
    /// `model` is a folder, or a name on Hugging Face. Every shape is checked, since the kernels rely on them.
    pub fn load(stream: &mut Stream, model: &str) -> Result<Self> {
        let config: serde_json::Value = serde_json::from_slice(&read(model, "config.json")?)?;
        let [width, heads, depth] =
            ["n_embd", "n_head", "n_layer"].map(|key| config[key].as_u64().unwrap_or(0) as usize);
        ensure!(
            (1..=64).contains(&heads) && width == heads * HEAD,
            "{model} is not a GPT-2; try distilbert/distilgpt2"
        );

        let file = read(model, "model.safetensors")?;
        let tensors = SafeTensors::deserialize(&file).context("model.safetensors is damaged")?;
        let mut tensor = |name: &str, shape: &[usize]| {
            let tensor = tensors.tensor(&format!("transformer.{name}")).or_else(|_| tensors.tensor(name))?;
            ensure!(
                (tensor.dtype(), tensor.shape()) == (Dtype::F32, shape),
                "{name} is not f32 of shape {shape:?}"
            );
            Ok(stream.upload(tensor.data())?.into_cast::<f32>()?)
        };
        let tokens = tensor("wte.weight", &[VOCABULARY, width])?;
        let positions = tensor("wpe.weight", &[CONTEXT, width])?;
        let mut layer = |name: &str, shape: &[usize]| -> Result<Layer> {
            let weight = tensor(&format!("{name}.weight"), shape)?;
            Ok(Layer { weight, bias: tensor(&format!("{name}.bias"), &shape[shape.len() - 1..])? })
        };
        let block = |index| {
            Ok(Block {
                attention_norm: layer(&format!("h.{index}.ln_1"), &[width])?,
                qkv: layer(&format!("h.{index}.attn.c_attn"), &[width, 3 * width])?,
                attention_out: layer(&format!("h.{index}.attn.c_proj"), &[width, width])?,
                mlp_norm: layer(&format!("h.{index}.ln_2"), &[width])?,
                mlp_up: layer(&format!("h.{index}.mlp.c_fc"), &[width, 4 * width])?,
                mlp_down: layer(&format!("h.{index}.mlp.c_proj"), &[4 * width, width])?,
            })
        };
        let blocks = (0..depth).map(block).collect::<Result<_>>()?;
        Ok(Self { width, tokens, positions, blocks, norm: layer("ln_f", &[width])? })
    }
}

fn read(model: &str, name: &str) -> Result<Vec<u8>> {
    let path = PathBuf::from(model).join(name);
    #[cfg(feature = "hub")]
    let path = match model.split_once('/').filter(|_| !std::path::Path::new(model).exists()) {
        Some((owner, repository)) => {
            let download = || {
                hf_hub::HFClientSync::new()?.model(owner, repository).download_file().filename(name).send()
            };
            download()
                .with_context(|| format!("{model} is no folder, and Hugging Face does not give its {name}"))?
        }
        None => path,
    };
    std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}
