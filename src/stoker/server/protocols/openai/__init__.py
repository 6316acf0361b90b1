"""OpenAI's requests and answers, as plain synchronous code: a route or a batch job drives it."""
