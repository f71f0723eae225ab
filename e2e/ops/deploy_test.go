package ops

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/otlptest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// container is a container of Runnel's, as a deployment file describes it.
type container struct {
	args, env []string
	probes    []string
	grace     time.Duration
}

// launch runs a container's command as a process, on loopback ports of its own, and tries its probes.
func launch(t *testing.T, project *e2etest.Project, c container) *e2etest.Server {
	require.Equal(t, "serve", c.args[0])
	web := project.FreeAddr()
	local := strings.NewReplacer("0.0.0.0:7070", project.FreeAddr(), "0.0.0.0:7777", web)
	args := slices.Clone(c.args[1:])
	for i := range args {
		args[i] = local.Replace(args[i])
		require.NotContains(t, args[i], "0.0.0.0")
	}
	server := project.With(c.env...).Serve(args...)
	require.NotEmpty(t, c.probes)
	for _, path := range c.probes {
		awaitPage(t, web, path, "200\nok")
	}
	if slices.Contains(args, "worker") {
		require.Greater(t, c.grace, apptest.Config(t, project.Read("runnel.yaml")).Worker.DrainTimeout+10*time.Second)
	}
	return server
}

// topology starts a frontend and workers as a user would, and takes a run through them.
func topology(t *testing.T, config string, front container, workers ...container) {
	project := e2etest.New(t, readRepo(t, config)).With("OPENAI_BASE_URL=" + modeltest.Start(t, obey).URL)
	key := strings.TrimSpace(project.Run("keys", "create", "me", "--scopes", "admin").OK())
	var servers []*e2etest.Server
	for _, c := range append(workers, front) {
		servers = append(servers, launch(t, project, c))
	}
	c := as(t, servers[len(workers)].Addr, key, traced)
	require.Equal(t, "hello", c.Do(t, &request{Agent: "assistant", Input: "hello"}).GetOutput())
	eventually(t, func() bool {
		listed, _ := c.ListWorkers(t.Context(), new(runnelv1.ListWorkersRequest))
		return len(listed.GetWorkers()) == len(workers)
	})
	for _, server := range servers {
		server.Stop().OK()
	}
}

// deployedRedis returns the command of the Redis container in each deployment, with its script's path here.
func deployedRedis(t *testing.T) map[string][]string {
	var compose struct {
		Services struct {
			Redis struct{ Entrypoint, Command, Volumes []string }
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(readRepo(t, "deploy/compose/compose.yaml")), &compose))
	service := compose.Services.Redis
	mount := strings.Split(service.Volumes[1], ":")
	require.Equal(t, mount[1], service.Entrypoint[1])
	service.Entrypoint[1] = filepath.Join(testkit.Root(), "deploy/compose", mount[0])

	var set struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct{ Command, Args []string }
				}
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(readRepo(t, "deploy/kubernetes/redis.yaml")), &set))
	pod := set.Spec.Template.Spec.Containers[0]
	script := filepath.Base(pod.Command[1])
	require.Contains(t, readRepo(t, "deploy/kubernetes/kustomization.yaml"), "files: ["+script+"]")
	pod.Command[1] = filepath.Join(testkit.Root(), "deploy/kubernetes", script)

	return map[string][]string{
		"compose":    slices.Concat(service.Entrypoint, service.Command),
		"kubernetes": slices.Concat(pod.Command, pod.Args),
	}
}

func TestTheDeployedRedisComesUpAfterACrash(t *testing.T) {
	t.Parallel()
	for name, command := range deployedRedis(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testkit.Need(t, "redis-server")
			testkit.Need(t, "truncate")
			const file = "appendonlydir/appendonly.aof.1.incr.aof"
			project := e2etest.New(t, "")
			port := fmt.Sprint(testkit.FreePort(t))
			args := slices.Concat(command[1:], []string{"--bind", "127.0.0.1", "--port", port})
			start := func() *e2etest.Process { return e2etest.Launch(t, project.Program(command[0], args...)) }
			password := command[slices.Index(command, "--requirepass")+1]
			client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port, Password: password})
			defer client.Close()
			writeAndCrash := func(name string) *e2etest.Process {
				store := start()
				store.Stdout.Await("Ready to accept")
				const script = `redis.call('SET', KEYS[1], 1) return redis.call('SET', KEYS[2], 1)`
				require.NoError(t, client.Eval(t.Context(), script, []string{name + "-1", name + "-2"}).Err())
				store.Kill()
				return store
			}

			writeAndCrash("early")
			writeAndCrash("torn")
			content := project.Read(file)
			project.Write(file, content[:len(content)-20]) // This cuts the file within the second SET.
			require.Contains(t, writeAndCrash("late").Stderr.String(), "last-torn-write")

			// If half of the torn script were still in the file, this start would apply it.
			store := start()
			store.Stdout.Await("Ready to accept")
			require.ElementsMatch(t, []string{"early-1", "early-2", "late-1", "late-2"},
				client.Keys(t.Context(), "*").Val())
			store.Kill()

			damaged := strings.Replace(project.Read(file), "$7\r\nearly-2", "$7000\r\nearly-2", 1)
			project.Write(file, damaged)
			start().Wait().Fails(1, "more damage than a torn last write")
			require.Equal(t, damaged, project.Read(file))
		})
	}
}

// deployedPostgres runs a container's command, and makes the database that the image names after its user.
func deployedPostgres(t *testing.T, command []string, user string) *historytest.Postgres {
	require.Equal(t, "postgres", command[0])
	server := historytest.StartPostgres(t, command[1:]...)
	runProgram(t, postgresProgram(t, "createdb"), "--maintenance-db", server.URL(), user)
	return server
}

// deployedHistory returns the URL that docs/operations.md gives for the history, on a server of a test.
func deployedHistory(server *historytest.Postgres) string {
	return "postgres://runnel:" + historytest.Password + "@" + server.Addr + "/runnel"
}

// requirePaired requires that Runnel has taken a server as its history.
func requirePaired(t *testing.T, server *historytest.Postgres) {
	_, paired, err := historytest.Open(t, deployedHistory(server)).Identity(t.Context())
	require.NoError(t, err)
	require.True(t, paired)
}

func TestTheComposeTopologyAsProcesses(t *testing.T) {
	t.Parallel()
	var file struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
			Grace       time.Duration `yaml:"stop_grace_period"`
			Deploy      struct{ Replicas int }
			Healthcheck struct{ Test []string }
		}
	}
	text := regexp.MustCompile(`\$\{[^}]*\}`).ReplaceAllString(readRepo(t, "deploy/compose/compose.yaml"),
		"3f9a1c7e5b2d")
	require.NoError(t, yaml.Unmarshal([]byte(text), &file))
	store := redistest.Start(t, file.Services["redis"].Command[1:]...)
	viewer := otlptest.Start(t)
	postgres := file.Services["postgres"]
	database := deployedPostgres(t, postgres.Command, postgres.Environment["POSTGRES_USER"])
	// The server's password is not the one that the file's variables have been given here.
	login := ":" + postgres.Environment["POSTGRES_PASSWORD"] + "@postgres:5432"
	hosts := strings.NewReplacer("redis:6379", store.Addr, "http://jaeger:4318", viewer.HTTP,
		login, ":"+historytest.Password+"@"+database.Addr)
	describe := func(name string) container {
		service := file.Services[name]
		probe, err := url.Parse(service.Healthcheck.Test[len(service.Healthcheck.Test)-1])
		require.NoError(t, err)
		c := container{args: service.Command, probes: []string{probe.Path}, grace: service.Grace}
		for name, value := range service.Environment {
			c.env = append(c.env, name+"="+hosts.Replace(value))
		}
		return c
	}
	require.Equal(t, 2, file.Services["worker"].Deploy.Replicas)
	topology(t, "deploy/compose/config/runnel.yaml", describe("api"), describe("worker"), describe("worker"))
	require.Equal(t, "create_run\n  invoke_agent assistant\n    wait_in_queue\n    chat gpt-6-luna\n",
		otlptest.Tree(t, viewer.Spans(), callerSpan))
	requirePaired(t, database)
}

func TestTheKubernetesPodsAsProcesses(t *testing.T) {
	t.Parallel()
	type probe struct {
		HTTPGet struct{ Path string } `yaml:"httpGet"`
	}
	type variable struct {
		Name, Value string
		From        struct {
			Secret struct{ Name, Key string } `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	secrets := map[string]string{"runnel-store/url": redistest.Start(t).URL()}
	describe := func(name string, env ...string) container {
		var deployment struct {
			Spec struct {
				Template struct {
					Spec struct {
						Seconds    int `yaml:"terminationGracePeriodSeconds"`
						Containers []struct {
							Args  []string
							Env   []variable
							Ready probe `yaml:"readinessProbe"`
							Live  probe `yaml:"livenessProbe"`
							Start probe `yaml:"startupProbe"`
						}
					}
				}
			}
		}
		// Unmarshal reads only the file's first document, which is the one with the pods.
		require.NoError(t, yaml.Unmarshal([]byte(readRepo(t, "deploy/kubernetes/"+name)), &deployment))
		pod := deployment.Spec.Template.Spec
		c := pod.Containers[0]
		for _, v := range c.Env {
			env = append(env, v.Name+"="+v.Value+secrets[v.From.Secret.Name+"/"+v.From.Secret.Key])
		}
		return container{
			c.Args, env,
			[]string{c.Ready.HTTPGet.Path, c.Live.HTTPGet.Path, c.Start.HTTPGet.Path},
			time.Duration(pod.Seconds) * time.Second,
		}
	}
	postgres := describe("postgres.yaml")
	require.Contains(t, postgres.env, "POSTGRES_USER=runnel")
	database := deployedPostgres(t, postgres.args, "runnel")
	secrets["runnel-history/url"] = deployedHistory(database)
	topology(t, "deploy/kubernetes/runnel.yaml", describe("api.yaml"),
		describe("worker.yaml", "OPENAI_API_KEY=3f9a1c7e5b2d"))
	requirePaired(t, database)
}
