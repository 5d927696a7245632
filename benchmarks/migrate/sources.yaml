# Where the published inputs come from: a GitHub repository, and the commit that was read.
GoogleCloudPlatform/kubernetes-engine-samples: 2b5036514162a489145c5e5570bc320efbcb37bf
NVIDIA/aicr: bc05c6be7859cee7ce6680b93333ed03ba795f88
aneeshkp/llm-d-conformance-manifests: 8602dad0c0f4dc1bb08ca48fab150c0553ea3ffe
opendatahub-io/models-as-a-service: c0639b1b9baecf95fb836e00ba3f79178833781b
rh-aiservices-bu/rhaoi3-llm-d: fbc0e89825f1edcfa2331dc989e604ad0956aae7
sgl-project/sgl-cookbook: 7b5bd9c05e3d86da5161ac2be9b91c19a34bf49d
sjm446/ai-on-eks: 7e3047ed33d4ae72c509d92900ce4eb4753eb501
vllm-project/aibrix: e3e10f9e4aebe9aac5e7d992fb87d2648e01628b
vllm-project/recipes: 8959cf64189c71d36e11c6a30335f923f261b1f7
