"""Fine-tunes all-MiniLM-L6-v2 with Transformers. Prints the error as JSON.

Arguments: a training and a test file with the columns `text` and `label`.
"""

import json
import sys

import pandas as pd
import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

_MODEL_NAME, _EPOCHS, _BATCH_SIZE = "sentence-transformers/all-MiniLM-L6-v2", 3, 32

torch.manual_seed(0)
train, test = (pd.read_csv(path, keep_default_na=False) for path in sys.argv[1:])
labels, classes = pd.factorize(train.label)
tokenizer = AutoTokenizer.from_pretrained(_MODEL_NAME)
model = AutoModelForSequenceClassification.from_pretrained(_MODEL_NAME, num_labels=len(classes))


def _tokenize_texts(texts: pd.Series) -> dict[str, torch.Tensor]:
    return tokenizer(
        list(texts), padding=True, truncation=True, max_length=128, return_tensors="pt"
    )


batches = [
    indices for _ in range(_EPOCHS) for indices in torch.randperm(len(train)).split(_BATCH_SIZE)
]
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
model.train()
for indices in batches:
    inputs = _tokenize_texts(train.text.iloc[indices.numpy()])
    model(**inputs, labels=torch.tensor(labels)[indices]).loss.backward()
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
model.eval()
with torch.inference_mode():
    starts = range(0, len(test), _BATCH_SIZE)
    scores = torch.cat(
        [
            model(**_tokenize_texts(test.text[start : start + _BATCH_SIZE])).logits
            for start in starts
        ]
    )
print(json.dumps({"error": (classes[scores.argmax(1).numpy()] != test.label).mean()}))
