"""`tandem bench`: sends requests to a running deployment with AIPerf, and judges what came back."""
