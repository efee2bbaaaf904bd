package apis

import (
	_ "github.com/a2aproject/a2a-go/v2/a2aclient"
	_ "github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	_ "github.com/a2aproject/a2a-go/v2/a2asrv"
	_ "github.com/anthropics/anthropic-sdk-go/v2/vertex"
	_ "github.com/tmc/langchaingo/llms/anthropic"
	_ "github.com/tmc/langchaingo/llms/openai"
	_ "google.golang.org/genai"
)
