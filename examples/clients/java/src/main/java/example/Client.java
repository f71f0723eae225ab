package example;

import com.google.gson.Gson;
import com.google.gson.reflect.TypeToken;
import dev.runnel.v1.CreateRunRequest;
import dev.runnel.v1.Event;
import dev.runnel.v1.ResolveToolCallRequest;
import dev.runnel.v1.RunFinished;
import dev.runnel.v1.RunServiceGrpc;
import dev.runnel.v1.RunState;
import dev.runnel.v1.ToolCall;
import dev.runnel.v1.ToolCallState;
import dev.runnel.v1.WatchRunRequest;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Scanner;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;

/** Runs an agent and follows it to its end, through dropped connections and approvals. */
public final class Client {
  private final Scanner lines = new Scanner(System.in);
  private final StringBuilder draft = new StringBuilder();
  private final RunServiceGrpc.RunServiceBlockingStub runs;
  private String runId;
  private long after;

  private Client(ManagedChannel channel) {
    runs = RunServiceGrpc.newBlockingStub(channel);
  }

  /** Takes the prompt from the arguments. */
  public static void main(String[] args) throws IOException, InterruptedException {
    // Made once: however often it is sent, a request_id starts one run.
    var request = CreateRunRequest.newBuilder()
        .setAgent("support-agent")
        .setInput(args.length > 0 ? String.join(" ", args) : "Save a note on ticket T-100.")
        .setRequestId(UUID.randomUUID().toString())
        .build();
    var client = new Client(connect(System.getenv("RUNNEL_SERVER")));
    RunFinished end = null;
    while (end == null) {
      try {
        end = client.follow(request);
      } catch (StatusRuntimeException error) {
        if (error.getStatus().getCode() != Status.Code.UNAVAILABLE) {
          fail(error.getMessage());
        }
        System.err.println("\nReconnecting: " + error.getStatus().getDescription());
        Thread.sleep(1000);
      }
    }
    if (end.getState() != RunState.RUN_STATE_SUCCEEDED) {
      fail("The run did not succeed: " + visible(end.getError()));
    }
  }

  private static void fail(String message) {
    System.err.println(message);
    System.exit(1);
  }

  private static ManagedChannel connect(String address) throws IOException {
    String server = address == null || address.isEmpty() ? "127.0.0.1:7070" : address;
    var security = server.startsWith("127.0.0.1:") || server.startsWith("localhost:")
        ? InsecureChannelCredentials.create()
        : TlsChannelCredentials.create();
    var auth = new Metadata();
    String key = System.getenv().getOrDefault("RUNNEL_API_KEY", "");
    if (!key.isEmpty()) {
      auth.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + key);
    }
    String json = Files.readString(Path.of("proto/service_config.json"));
    return Grpc.newChannelBuilder(server, security)
        .defaultServiceConfig(new Gson().fromJson(json, new TypeToken<Map<String, Object>>() {}))
        .keepAliveTime(30, TimeUnit.SECONDS) // notices a connection that died silently
        .intercept(MetadataUtils.newAttachHeadersInterceptor(auth))
        .build();
  }

  /** Goes on from wherever the last attempt stopped. */
  private RunFinished follow(CreateRunRequest request) {
    if (runId == null) {
      runId = runs.createRun(request).getId();
    }
    var watch = WatchRunRequest.newBuilder().setRunId(runId).setAfterSequence(after).build();
    var events = runs.watchRun(watch);
    while (true) {
      Event event = events.next();
      switch (event.getKindCase()) {
        case TEXT_DELTA -> preview(draft.append(event.getTextDelta().getText()));
        case TURN_VOIDED -> { // the model broke off, and starts the turn again
          draft.setLength(0);
          preview("");
        }
        case TURN_FINISHED -> {
          preview("");
          if (!draft.isEmpty()) {
            System.out.println(visible(draft));
          }
          draft.setLength(0);
        }
        case TOOL_CALL_PENDING -> answer(event.getToolCallPending().getCall());
        case RUN_FINISHED -> {
          return event.getRunFinished();
        }
        default -> { }
      }
      after = event.getSequence(); // only now, so that an event that was half handled comes again
    }
  }

  private void answer(ToolCall call) {
    var request = ResolveToolCallRequest.newBuilder().setRunId(runId).setCallId(call.getId());
    request.setInputRound(call.getInputRound());
    request.setDeny(ResolveToolCallRequest.Deny.newBuilder().setReason("The user declined."));
    if (call.getState() == ToolCallState.TOOL_CALL_STATE_AWAITING_APPROVAL) {
      System.err.print(visible("Allow " + call.getName() + " " + call.getArgumentsJson()));
      System.err.print("? [y/N] ");
      if (lines.hasNextLine() && lines.nextLine().strip().equals("y")) {
        request.setApprove(ResolveToolCallRequest.Approve.getDefaultInstance());
      }
    }
    try {
      runs.resolveToolCall(request.build());
    } catch (StatusRuntimeException error) {
      if (error.getStatus().getCode() != Status.Code.FAILED_PRECONDITION) {
        throw error;
      }
      // Someone else answered, or the run ended.
      System.err.println("Too late: " + error.getStatus().getDescription());
    }
  }

  /** Escapes the characters with which a model could redraw or reorder an approval prompt. */
  private static String visible(CharSequence text) {
    return Pattern.compile("[\\p{Cc}\\x{202a}-\\x{202e}\\x{2066}-\\x{2069}&&[^\\n\\t]]")
        .matcher(text).replaceAll(c -> "\\\\u%04x".formatted((int) c.group().charAt(0)));
  }

  /** Shows the end of the turn in progress, on a line that the next preview replaces. */
  private static void preview(CharSequence text) {
    String end = text.subSequence(Math.max(0, text.length() - 70), text.length()).toString();
    System.err.printf("\r%-70s\r", visible(end.replaceAll("\\s", " ")));
  }
}
