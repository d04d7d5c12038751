//! Makes the moving average of the weights ready to serve.

use anyhow::Result;
use candle_core::Tensor;

use super::RecentItems;
use crate::learn::optimiser::Optimiser;
use crate::model::{self, ComputeBackend, Definition, Model, Neighbours, Network, Weights};

const NEIGHBOUR_BATCH_WINDOWS: usize = 8;

/// The average with all that serving adds to it, and the model of those weights.
pub fn serve(
    optimiser: &Optimiser,
    definition: &Definition,
    recent: &RecentItems,
    with_neighbours: bool,
    options: &model::Options,
) -> Result<(Weights, Model)> {
    let average = optimiser.average()?;
    // `placed` is the average as `backend` reads it.
    let complete = |placed: &Weights, backend: &ComputeBackend, options: &model::Options| {
        let network = Network { shape: &definition.shape, weights: placed, backend };
        let mut weights = average.clone();
        weights.0.extend(network.profile(&recent.typical(definition)?)?.0);
        if with_neighbours {
            let (batches, types) = recent.labelled(definition, NEIGHBOUR_BATCH_WINDOWS)?;
            let states = batches.iter().map(|batch| network.states(batch)).collect::<Result<Vec<_>>>()?;
            if !states.is_empty() {
                weights.0.extend(Neighbours::tensors(&Tensor::cat(&states, 0)?, &types)?.0);
            }
        }
        backend.release_memory();
        let model = Model::new("candidate".into(), definition, &weights, options)?;
        anyhow::Ok((weights, model))
    };
    match optimiser.placed_average().and_then(|placed| complete(&placed, &optimiser.backend, options)) {
        // A second model may not fit beside the trainer's, and nothing that was learned may be lost for that.
        Err(error) if model::is_out_of_memory(&error) => {
            tracing::warn!("the GPU ran out of memory, so the averaged model runs on the CPU");
            complete(&average, &options.on_cpu().training_backend()?, &options.on_cpu())
        }
        served => served,
    }
}
