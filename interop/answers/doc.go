// Package answers tests the answers that are no event streams: with the real clients
// of Ollama, Bedrock and OpenAI, and with real model servers on a tiny model.
package answers
