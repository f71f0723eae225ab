package signintest

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
)

type personKey struct{}

func (s *Server) tools() http.Handler {
	tools := server.NewMCPServer("notes", "1")
	tools.AddTool(mcp.NewTool("whoami"), func(ctx context.Context, _ mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText(fmt.Sprint(ctx.Value(personKey{}))), nil
	})
	handler := server.NewStreamableHTTPServer(tools)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		person := s.personOf(token)
		if person == "" {
			w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+s.origin+metadataPath+`"`)
			http.Error(w, "sign in first", http.StatusUnauthorized)
			return
		}
		if s.wantsMore() {
			w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="more"`)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), personKey{}, person+" "+token)))
	})
}

func (s *Server) wantsMore() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.behaviour.WantsMore
}

func (s *Server) personOf(token string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if token == "" && s.behaviour.AllowsGuests {
		return "guest"
	}
	for _, g := range s.grants {
		if token != "" && g.access == token && !s.behaviour.AcceptsNone {
			return g.person
		}
	}
	return ""
}
